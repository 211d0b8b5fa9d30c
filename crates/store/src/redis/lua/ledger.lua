-- A row is too dear to write for each request. So the latest day's use gathers in a cell beside the
-- counter, the line, and moves to the row when another day begins. A line expires with its row,
-- which is how its period is known. Its state is its date, its use, and the allowance.

--- A billed counter, whose cell has been checked.
---@class Billed
---@field cells Cells
---@field at integer
---@field term Term
---@field now integer
---@field subject integer

local ledger = {}
local texts, names = ARGV[5], ARGV[6]
-- The same as the store's `GRACE`.
local GRACE = 3600e6

---@param billed Billed
---@param start integer
---@param ends_at integer
---@param change fun(row: number[])
local function post(billed, start, ends_at, change)
  local term = billed.term
  edit_row(KEYS[billed.subject], term.id, ends_at, function()
    local labels = unpack_struct("<I4c0", texts, term.labels)
    local consumer = unpack_struct("<I4c0", texts, (unpack_struct("<I4", names, billed.subject * 4 - 3)))
    local is_rolling = term.algorithm.is_rolling and 1 or 0
    return labels .. consumer, { start, term.amount, 0, 0, 0, 0, is_rolling, 0 }
  end, change)
end

--- A rolling quota is billed by month. Like any period, that runs to the end that it was given.
---@param billed Billed
---@return integer, integer
local function present_period(billed)
  local cells, term = billed.cells, billed.term
  if not term.algorithm.is_rolling then return term.algorithm.start(cells, billed.at), cells[billed.at + 2] end
  local start, ends_at = period_at(term, billed.now)
  local line_ends_at = cells[find(cells, term.id + LINE) + 1] - RETENTION
  if billed.now < line_ends_at then return start, line_ends_at end
  return max(start, line_ends_at), ends_at
end

--- Adds to one figure of the present period.
---@param billed Billed
---@param figure integer
---@param amount integer
local function post_now(billed, figure, amount)
  if amount == 0 then return end
  local start, ends_at = present_period(billed)
  post(billed, start, ends_at, function(row) row[figure] = row[figure] + amount end)
end

--- Makes sure that the line is today's. Another day's use moves to its row first.
---@param billed Billed
function ledger.open_line(billed)
  local cells, term = billed.cells, billed.term
  local line, date = find(cells, term.id + LINE), date_at(term, billed.now)
  local line_ends_at = cells[line + 1] - RETENTION
  if cells[line + 2] ~= date or billed.now >= line_ends_at then
    local start, ends_at = present_period(billed)
    if cells[line + 1] > billed.now then
      post(billed, min(start, line_ends_at - 1), line_ends_at, function(row)
        add_day(row, cells[line + 2], cells[line + 3])
        row[INCLUDED] = cells[line + 4]
      end)
    end
    if line_ends_at ~= ends_at then post(billed, start, ends_at, function() end) end
    cells[line + 1], cells[line + 2], cells[line + 3] = ends_at + RETENTION, date, 0
  end
  cells[line + 4] = term.amount
end

--- Books use beyond a rolling quota's allowance.
---@param billed Billed
---@param amount integer
function ledger.post_overage(billed, amount)
  post_now(billed, OVERAGE, amount)
end

---@param billed Billed
---@param amount integer
function ledger.post_credit(billed, amount)
  ledger.open_line(billed)
  post_now(billed, CREDITS, amount)
end

--- When an earlier charge was made: its time, then its period and date by the node's calendar.
---@class Dated
---@field time integer
---@field start integer
---@field ends_at integer
---@field date integer

--- Books a change to the use of an earlier time.
---@param billed Billed
---@param dated Dated
---@param used integer
---@param forgiven integer
---@param overage integer
function ledger.post_dated(billed, dated, used, forgiven, overage)
  local start, ends_at = present_period(billed)
  if dated.time < start then start, ends_at = dated.start, dated.ends_at end
  if billed.now >= ends_at + GRACE then return post_now(billed, ADJUSTMENT, used) end
  local cells = billed.cells
  local line = find(cells, billed.term.id + LINE)
  if cells[line + 1] == ends_at + RETENTION and cells[line + 2] == dated.date then
    cells[line + 3], used = cells[line + 3] + used, 0
  end
  if used == 0 and forgiven == 0 and overage == 0 then return end
  post(billed, start, ends_at, function(row)
    add_day(row, dated.date, used)
    row[FORGIVEN], row[OVERAGE] = row[FORGIVEN] + forgiven, row[OVERAGE] + overage
  end)
end

--- Books a reset. A rolling quota's use may reach back into a closed month, which stays as it is.
---@param billed Billed
---@param used integer
---@param overage integer
function ledger.forgive(billed, used, overage)
  if used == 0 then return end
  if not billed.term.algorithm.is_rolling then return post_now(billed, FORGIVEN, used) end
  local cells = billed.cells
  local start, ends_at = present_period(billed)
  local line = find(cells, billed.term.id + LINE)
  post(billed, start, ends_at, function(row)
    local this_month = (cells[line + 1] == ends_at + RETENTION and cells[line + 3] or 0) - row[FORGIVEN]
    for at = FIRST_DAY + 1, #row, 2 do this_month = this_month + row[at] end
    if this_month <= 0 then return end
    row[FORGIVEN] = row[FORGIVEN] + min(used, this_month)
    row[OVERAGE] = row[OVERAGE] - min(overage, max(row[OVERAGE], 0))
  end)
end

return ledger
