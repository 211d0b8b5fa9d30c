-- One string holds a subject's counters in one scope, as a list of doubles: the latest time at which
-- they were charged, the time until which the key is kept, and then cells of five numbers each.
-- A cell is an id, the time from which it can be forgotten, and three numbers of state.
---@class Cells: { [integer]: number }
---@field is_restated boolean? A check has put in them what the node cannot work out for itself
local FIRST_CELL, CELL = 3, 5
-- A limit's id is a multiple of 8. These are added to it for the other cells that it may have.
local STRIKES, BAN, LINE, LEASE = 1, 2, 3, 4
-- Added to the id of a counter, its strikes or its ban, for a cell that says it was imported.
local IMPORTED = 5
local MAX_AMOUNT, MAX_TIME = 1e15, 9e15
-- How long a line outlives its period. The same as the store's `RETENTION`.
local RETENTION = 400 * 86400e6
-- Lua passes no more than 8,000 values at once.
local CHUNK = 4000

local pack, unpack_struct, unpack = struct.pack, struct.unpack, unpack
local time, ttl = clock(tonumber(ARGV[1]))

---@type table<integer, string>
local formats = {}

---@param count integer
---@return string
local function format_of(count)
  formats[count] = "<" .. string.rep("d", count)
  return formats[count]
end

---@param packed string
---@return number[]
local function to_numbers(packed)
  local count = #packed / 8
  if count <= CHUNK then
    local numbers = { unpack_struct(formats[count] or format_of(count), packed) }
    numbers[count + 1] = nil
    return numbers
  end
  local numbers = {}
  for index = 1, count do numbers[index] = unpack_struct("<d", packed, index * 8 - 7) end
  return numbers
end

---@param numbers number[]
---@param count integer
---@return string
local function to_packed(numbers, count)
  if count <= CHUNK then return pack(formats[count] or format_of(count), unpack(numbers, 1, count)) end
  local parts = {}
  for first = 1, count, CHUNK do
    local last = min(first + CHUNK - 1, count)
    parts[#parts + 1] = pack(format_of(last - first + 1), unpack(numbers, first, last))
  end
  return table.concat(parts)
end

--- Where the cell with this id starts. A blank one is added if there is none.
---@param cells Cells
---@param id integer
---@return integer
local function find(cells, id)
  local at = FIRST_CELL
  while cells[at] do
    if cells[at] == id then return at end
    at = at + CELL
  end
  cells[at] = id
  for offset = 1, 4 do cells[at + offset] = 0 end
  return at
end

---@param cells Cells
---@param at integer
local function blank(cells, at)
  cells[at + 1], cells[at + 2], cells[at + 3], cells[at + 4] = 0, 0, 0, 0
end

