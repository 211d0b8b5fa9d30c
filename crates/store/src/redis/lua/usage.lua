-- Reads the ledger of one shard. KEYS: its list of books, and a key that is absent.
--
-- "books", a time: the books that have a period which starts before then.
-- "rows", a book, a cursor, a pattern: the next cursor, and for each row on this page its field, its
-- value and the cells that its field names. They are read together, since use moves from the cells to the row.
local index = KEYS[1]
if ARGV[1] == "books" then return redis.call("ZRANGEBYSCORE", index, "-inf", "(" .. ARGV[2]) end

local cursor, page = unpack(redis.call("HSCAN", index .. ":" .. ARGV[2], ARGV[3], "MATCH", ARGV[4], "COUNT", "250"))
local stem, rows = index:sub(1, -#"books" - 1) .. "c:", {}
for at = 1, #page, 2 do
  rows[#rows + 1] = { page[at], page[at + 1], redis.call("GET", stem .. page[at]:sub(1, -17)) or "" }
end
return { cursor, rows }
