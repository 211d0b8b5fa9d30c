-- A calendar quota's state is the end of its period, its use and its credit. The cell expires one
-- period's length after that end, which is how the period's start is known.
local calendar_quota = {}

function calendar_quota.start(cells, at)
  return cells[at + 2] - (cells[at + 1] - cells[at + 2])
end

function calendar_quota.check(cells, at, term, now)
  if now >= cells[at + 2] then
    local start, ends_at = period_at(term, now)
    cells[at + 1] = ends_at + (ends_at - max(start, cells[at + 2]))
    cells[at + 2], cells[at + 3], cells[at + 4] = ends_at, 0, 0
  end
  return cells[at + 3] <= term.level + cells[at + 4]
end

calendar_quota.charge = add_cost

function calendar_quota.refund(cells, at, term, _, _, mark)
  if mark == cells[at + 2] then cells[at + 3] = max(cells[at + 3] - term.cost, 0) end
end

function calendar_quota.use(cells, at, term)
  return cells[at + 3], term.amount + cells[at + 4]
end

return { calendar_quota = calendar_quota }
