-- The subjects' keys lead KEYS, and a subject is known by its place there. Between operations its
-- cells stay packed, which is also how the node is told of them.
---@type (string|false)[], (string|false)[]
local stored, values
local NO_CELLS = pack("<dd", 0, 0)

-- A key's TTL has a second to spare, so it is left alone while it is off by less than this.
local TTL_SLACK = 500e3
---@type table<integer, boolean>
local needs_ttl = {}

---@param count integer
local function fetch(count)
  stored = count > 0 and call("MGET", unpack(KEYS, 1, count)) or {}
  values = { unpack(stored) }
end

--- Takes a subject's first `size` numbers as its new value, less the cells that have expired.
---@param subject integer
---@param cells Cells
---@param size integer
local function put(subject, cells, size)
  local time, latest, dropped = time, 0, 0
  for at = FIRST_CELL + 1, size, CELL do
    local expires = cells[at]
    if expires <= time then
      dropped = dropped + CELL
    else
      if expires > latest then latest = expires end
      if dropped > 0 then
        for from = at - 1, at + 3 do cells[from - dropped] = cells[from] end
      end
    end
  end
  local drift = latest - cells[2]
  if drift > TTL_SLACK or drift < -TTL_SLACK then cells[2], needs_ttl[subject] = latest, true end
  values[subject] = latest > 0 and to_packed(cells, size - dropped)
end

--- Writes the keys that have changed.
local function save()
  local keys, stored, values, needs_ttl, call = KEYS, stored, values, needs_ttl, call
  for subject = 1, #stored do
    local before, after = stored[subject], values[subject]
    if after ~= before then
      if not after then
        call("DEL", keys[subject])
      elseif needs_ttl[subject] or #after ~= #before then
        call("SET", keys[subject], after, "PX", ttl((unpack_struct("<d", after, 9))))
      else
        call("SETRANGE", keys[subject], "0", after)
      end
    end
  end
end

