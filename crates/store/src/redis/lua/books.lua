-- The ledger has a row for each consumer, quota and period. The rows of a shard whose periods end
-- on one UTC day share a hash, their book. A sorted set lists the books by their earliest start.
-- A row is its labels and then these numbers, followed by a date and a use for each day.
local START, INCLUDED, CREDITS, FORGIVEN, ADJUSTMENT, OVERAGE, IS_ROLLING, IS_IMPORTED = 1, 2, 3, 4, 5, 6, 7, 8
local FIRST_DAY = 9
local DAY = 86400e6

--- Lets `change` edit a row, which is made first if need be.
---@param subject_key string
---@param id integer
---@param ends_at integer
---@param create fun(): string, number[] The labels and numbers of a new row
---@param change fun(row: number[])
local function edit_row(subject_key, id, ends_at, create, change)
  local stem, subject = subject_key:match("^(.*:)c:(.*)$")
  local index, book_day = stem .. "books", floor(ends_at / DAY)
  local book = index .. ":" .. digits(book_day)
  local field = subject .. pack("<dd", id, ends_at)
  local stored, labels, row = call("HGET", book, field), nil, nil
  if stored then
    labels = unpack_struct("<I4c0", stored)
    row = to_numbers(stored:sub(#labels + 5))
  else
    labels, row = create()
  end
  change(row)
  call("HSET", book, field, pack("<I4", #labels) .. labels .. to_packed(row, #row))
  if stored then return end
  local life = ttl((book_day + 1) * DAY + RETENTION)
  call("PEXPIRE", book, life)
  if call("ZADD", index, "LT", digits(row[START]), digits(book_day)) == 1 then
    call("ZREMRANGEBYSCORE", index, "-inf", digits(time - RETENTION - 368 * DAY))
    keep(index, life)
  end
end

---@param row number[]
---@param date integer
---@param amount integer
local function add_day(row, date, amount)
  if amount == 0 then return end
  local at = FIRST_DAY
  while row[at] and row[at] ~= date do at = at + 2 end
  row[at], row[at + 1] = date, (row[at + 1] or 0) + amount
end

