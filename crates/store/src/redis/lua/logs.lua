-- A log's cell expires with its newest entry. Its state is the sum of the entries, the time at which
-- the oldest expires, and for the node the time at which the cost fits, if it did not when checked.
-- The entries themselves are in a sorted set.
local sliding_log, rolling_quota = {}, { is_rolling = true }
local ROLLING_SLICES = 60

---@param key string
---@param rank integer
---@return integer expires 0 if there is no such entry
local function entry_at(key, rank)
  local member = call("ZRANGE", key, rank, rank)[1]
  return member and unpack_struct("<d", member) or 0
end

--- Takes the entry that expires at a time out of the set, and returns its amount.
---@param key string
---@param expires integer
---@return integer
local function take_entry(key, expires)
  local member = call("ZRANGEBYSCORE", key, digits(expires), digits(expires))[1]
  if not member then return 0 end
  call("ZREM", key, member)
  return (unpack_struct("<d", member, 9))
end

-- For each set, the entries that this call has read from either end, until the set changes. A log
-- whose limit was lowered is far over it, and each refusal would otherwise walk it again.
---@type table<string, table<string, { sums: integer[], times: integer[] }>>
local walks = {}

--- When the entry expires that holds the nth unit from one end.
---@param key string
---@param range "ZRANGE"|"ZREVRANGE"
---@param nth integer
---@return integer?
local function expiry_of_unit(key, range, nth)
  walks[key] = walks[key] or {}
  walks[key][range] = walks[key][range] or { sums = { [0] = 0 }, times = {} }
  local sums, times = walks[key][range].sums, walks[key][range].times
  local last = #times
  while sums[last] < nth do
    local members = call(range, key, last, last + min(nth - sums[last], 128) - 1)
    if #members == 0 then return nil end
    for _, member in ipairs(members) do
      local expires, amount = unpack_struct("<dd", member)
      last = last + 1
      sums[last], times[last] = sums[last - 1] + amount, expires
    end
  end
  local first = 1
  while first < last do
    local middle = floor((first + last) / 2)
    if sums[middle] < nth then first = middle + 1 else last = middle end
  end
  return times[first]
end

function sliding_log.check(cells, at, term, now, subject)
  if cells[at + 1] <= now then
    blank(cells, at)
  elseif cells[at + 3] <= now then
    local key = log_key(KEYS[subject], cells[at])
    local expired = call("ZRANGEBYSCORE", key, "-inf", digits(now))
    for _, member in ipairs(expired) do
      cells[at + 2] = cells[at + 2] - unpack_struct("<d", member, 9)
    end
    call("ZREMRANGEBYSCORE", key, "-inf", digits(now))
    cells[at + 3], walks[key] = entry_at(key, 0), nil
  end
  cells[at + 4], cells.is_restated = 0, true
  local excess = cells[at + 2] - term.level
  if excess <= 0 or term.level < 0 then return excess <= 0 end
  -- The last unit that has to expire, counted from the nearer end.
  local range, nth = "ZRANGE", excess
  if excess > term.level then range, nth = "ZREVRANGE", term.level + 1 end
  cells[at + 4] = expiry_of_unit(log_key(KEYS[subject], cells[at]), range, nth) or cells[at + 1]
  return false
end

---@param cells Cells
---@param at integer
---@param amount integer
---@param expires integer
---@param subject integer
local function append(cells, at, amount, expires, subject)
  amount = min(amount, MAX_AMOUNT - cells[at + 2])
  if amount == 0 then return end
  local key, newest = log_key(KEYS[subject], cells[at]), cells[at + 1]
  expires, walks[key] = max(min(expires, MAX_TIME), newest), nil
  if newest == 0 then
    -- The set outlives its cell by a moment.
    call("UNLINK", key)
    cells[at + 3] = expires
  end
  add_entry(key, expires, expires == newest and take_entry(key, expires) + amount or amount)
  call("PEXPIRE", key, ttl(expires))
  cells[at + 1], cells[at + 2] = expires, cells[at + 2] + amount
end

function sliding_log.charge(cells, at, term, now, subject)
  append(cells, at, term.cost, now + term.per, subject)
end

function sliding_log.refund(cells, at, term, now, subject, mark)
  if mark <= now or mark > cells[at + 1] then return end
  local key = log_key(KEYS[subject], cells[at])
  local amount = take_entry(key, mark)
  walks[key] = nil
  cells[at + 2] = cells[at + 2] - min(amount, term.cost)
  if amount > term.cost then
    add_entry(key, mark, amount - term.cost)
    call("PEXPIRE", key, ttl(cells[at + 1]))
  elseif amount > 0 then
    cells[at + 1], cells[at + 3] = entry_at(key, -1), entry_at(key, 0)
  end
end

function sliding_log.clear(term, subject)
  call("UNLINK", log_key(KEYS[subject], term.id), log_key(KEYS[subject], term.id + STRIKES))
end

rolling_quota.check, rolling_quota.refund, rolling_quota.clear = sliding_log.check, sliding_log.refund, sliding_log.clear

function rolling_quota.charge(cells, at, term, now, subject)
  local slice, expires = max(floor(term.per / ROLLING_SLICES), 1), now + term.per
  local past = math.fmod(expires, slice)
  append(cells, at, term.cost, past > 0 and expires - past + slice or expires, subject)
end

function rolling_quota.use(cells, at, term)
  return cells[at + 2], term.amount
end

return { sliding_log = sliding_log, rolling_quota = rolling_quota }
