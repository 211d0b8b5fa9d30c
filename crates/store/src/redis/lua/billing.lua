-- The part of the ledger that is on the path of every billed request; ledger.lua has the rest.
local billing = {}

--- Charges a billed quota, and adds the use to its line.
function billing.charge_and_bill(cells, at, term, now, subject)
  local algorithm, line = term.algorithm, term.line_at
  algorithm.charge(cells, at, term, now, subject)
  if cells[line] ~= term.id + LINE then
    line = find(cells, term.id + LINE)
    term.line_at = line
  end
  if cells[line + 2] ~= term.today or now ~= time or now >= cells[line + 1] - RETENTION then
    require("ledger").open_line({ cells = cells, at = at, term = term, now = now, subject = subject })
  end
  cells[line + 3] = cells[line + 3] + term.cost
  cells[line + 4] = term.amount
  if algorithm.is_rolling and cells[at + 2] > term.amount then
    local billed = { cells = cells, at = at, term = term, now = now, subject = subject }
    require("ledger").post_overage(billed, min(term.cost, cells[at + 2] - term.amount))
  end
end

return billing
