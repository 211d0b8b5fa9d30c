-- A window's state is its end, its count, and the count of the window before it.
local fixed_window, sliding_window = {}, {}

---@param cells Cells
---@param at integer
---@param length integer
---@param now integer
---@param afterlife integer How long a count matters after its window
local function next_window(cells, at, length, now, afterlife)
  local ends_at = min(now - math.fmod(now, length) + length, MAX_TIME)
  cells[at + 4] = ends_at == cells[at + 2] + length and cells[at + 3] or 0
  cells[at + 1], cells[at + 2], cells[at + 3] = min(ends_at + afterlife, MAX_TIME), ends_at, 0
end

function fixed_window.check(cells, at, term, now)
  if now >= cells[at + 2] then next_window(cells, at, term.per, now, 0) end
  return cells[at + 3] <= term.level
end

fixed_window.charge = add_cost

function fixed_window.refund(cells, at, term, _, _, mark)
  if mark == cells[at + 2] then
    cells[at + 3] = max(cells[at + 3] - term.cost, 0)
  elseif mark + term.per == cells[at + 2] then
    cells[at + 4] = max(cells[at + 4] - term.cost, 0)
  end
end

function sliding_window.check(cells, at, term, now)
  if now >= cells[at + 2] then next_window(cells, at, term.per, now, term.per) end
  local room, previous = term.level - cells[at + 3], cells[at + 4]
  if previous <= room then return true end
  if room < 0 then return false end
  local length = term.per
  local overlap = min(cells[at + 2] - now, length)
  -- Rounding keeps the order of two products unless it makes them equal.
  if previous * overlap ~= room * length then return previous * overlap < room * length end
  local fading, rest = multiply_divide(previous, overlap, length)
  return fading < room or fading == room and rest == 0
end

sliding_window.charge, sliding_window.refund = fixed_window.charge, fixed_window.refund

return { fixed_window = fixed_window, sliding_window = sliding_window }
