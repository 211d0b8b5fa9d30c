--- The quotient and remainder of a * b / divisor, exact even where the product is not a double.
---@param a integer
---@param b integer
---@param divisor integer At most 2^52
---@return integer, integer
local function multiply_divide(a, b, divisor)
  local rest = math.fmod(b, divisor)
  local part = (b - rest) / divisor
  local quotient, remainder = 0, 0
  while a > 0 do
    if a % 2 == 1 then
      quotient, remainder = quotient + part, remainder + rest
      if remainder >= divisor then quotient, remainder = quotient + 1, remainder - divisor end
    end
    a, part, rest = floor(a / 2), part * 2, rest * 2
    if rest >= divisor then part, rest = part + 1, rest - divisor end
  end
  return quotient, remainder
end

--- The charge of a window or a calendar quota, whose count is its state's second number.
---@param cells Cells
---@param at integer
---@param term Term
local function add_cost(cells, at, term)
  local count = cells[at + 3] + term.cost
  cells[at + 3] = count < MAX_AMOUNT and count or MAX_AMOUNT
end

