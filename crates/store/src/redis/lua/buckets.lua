-- A bucket's state is the time at which it has drained, the debt left then, and the rate's amount.
local token_bucket, leaky_bucket = {}, {}

--- Its own words are how long the cost takes to drain and the debt beyond that, and the same two
--- for the level.
function token_bucket.prepare(term)
  term.cost_time, term.cost_rest, term.level_time, term.level_rest = unpack(words, term.more, term.more + 3)
end

---@param cells Cells
---@param at integer
---@param drained_at integer
---@param remainder integer Less than twice the drain
local function set_debt(cells, at, drained_at, remainder)
  if remainder >= cells[at + 4] then
    drained_at, remainder = drained_at + 1, remainder - cells[at + 4]
  end
  if drained_at >= MAX_TIME then
    cells[at + 1], cells[at + 2] = MAX_TIME, MAX_TIME
  else
    cells[at + 1] = remainder > 0 and drained_at + 1 or drained_at
    cells[at + 2] = drained_at
  end
  cells[at + 3] = remainder
end

function token_bucket.check(cells, at, term, now)
  local amount = term.amount
  if cells[at + 2] < now then
    cells[at + 2] = now
    cells[at + 3] = 0
    cells[at + 4] = amount
    return term.level >= 0
  end
  local drain = cells[at + 4]
  if drain ~= amount and amount > 0 then
    local ahead, remainder = multiply_divide(cells[at + 2] - now, drain, amount)
    local rest = math.fmod(cells[at + 3], amount)
    cells[at + 4] = amount
    set_debt(cells, at, now + ahead + (cells[at + 3] - rest) / amount, remainder + rest)
  end
  local ahead = cells[at + 2] - now
  return term.level >= 0
    and (ahead < term.level_time or ahead == term.level_time and cells[at + 3] <= term.level_rest)
end

function token_bucket.charge(cells, at, term)
  local drain = cells[at + 4]
  if drain == 0 then return end
  local cost_time, cost_rest = term.cost_time, term.cost_rest
  -- The node's figures serve unless the rate has been lowered to 0.
  if drain ~= term.amount then cost_time, cost_rest = multiply_divide(term.cost, term.per, drain) end
  set_debt(cells, at, cells[at + 2] + cost_time, cells[at + 3] + cost_rest)
end

function token_bucket.refund(cells, at, term, now, _, mark)
  if cells[at + 4] == 0 or mark <= now then return end
  local cost_time, cost_rest = multiply_divide(term.cost, term.per, cells[at + 4])
  if cost_time >= mark - now then cost_time, cost_rest = mark - now, 0 end
  local drained_at, remainder = cells[at + 2] - cost_time, cells[at + 3] - cost_rest
  if remainder < 0 then drained_at, remainder = drained_at - 1, remainder + cells[at + 4] end
  if drained_at < now then drained_at, remainder = now, 0 end
  set_debt(cells, at, drained_at, remainder)
end

leaky_bucket.prepare, leaky_bucket.check, leaky_bucket.charge = token_bucket.prepare, token_bucket.check, token_bucket.charge

function leaky_bucket.refund(cells, at, term, now, subject, mark)
  if cells[at + 1] == mark then token_bucket.refund(cells, at, term, now, subject, mark) end
end

return { token_bucket = token_bucket, leaky_bucket = leaky_bucket }
