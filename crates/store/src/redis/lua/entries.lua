--- The sorted set that holds a log's entries.
---@param subject_key string
---@param id integer
---@return string
local function log_key(subject_key, id)
  return subject_key .. ":" .. digits(id)
end

--- An entry's score is the time at which it stops counting. Its member is that time and its amount.
---@param key string
---@param expires integer
---@param amount integer
local function add_entry(key, expires, amount)
  call("ZADD", key, digits(expires), pack("<dd", expires, amount))
end

