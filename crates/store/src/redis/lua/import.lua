-- Carries one thing over from a state folder, and returns 1 if Redis took it. What Redis has already
-- is kept, except that quota use of the same period is added to it, once.
--
-- KEYS: the subject, and a key that is absent.
-- ARGV: the manual time, what it is, its numbers, and for a row its labels.
local key, kind, numbers = KEYS[1], ARGV[2], to_numbers(ARGV[3])
local id, expires = numbers[1], numbers[2]

-- A row's numbers follow its id and the end of its period.
if kind == "row" then
  local imported, is_new = { unpack(numbers, 3) }, false
  edit_row(key, id, expires, function()
    return ARGV[4], { imported[START], imported[INCLUDED], 0, 0, 0, 0, imported[IS_ROLLING], 0 }
  end, function(row)
    is_new = row[IS_IMPORTED] == 0
    if not is_new then return end
    row[IS_IMPORTED] = 1
    for figure = CREDITS, OVERAGE do row[figure] = row[figure] + imported[figure] end
    for at = FIRST_DAY, #imported, 2 do add_day(row, imported[at], imported[at + 1]) end
  end)
  return is_new and 1 or 0
end

-- The others are a cell, and for a log each entry's time and amount after it.
fetch(1)
local cells = to_numbers(values[1] or NO_CELLS)
local at, mark = find(cells, id), find(cells, id + IMPORTED)
local is_same_period = kind == "period" and cells[at + 2] == numbers[3]
if expires <= time or cells[mark + 1] > time or cells[at + 1] > time and not is_same_period then return 0 end

cells[mark + 1] = expires
if is_same_period then
  cells[at + 3] = min(cells[at + 3] + numbers[4], MAX_AMOUNT)
  cells[at + 4] = min(cells[at + 4] + numbers[5], MAX_AMOUNT)
else
  for offset = 1, 4 do cells[at + offset] = numbers[offset + 1] end
end
if kind == "log" then
  local entries = log_key(key, id)
  call("UNLINK", entries)
  for index = CELL + 1, #numbers, 2 do add_entry(entries, numbers[index], numbers[index + 1]) end
  call("PEXPIRE", entries, ttl(expires))
end
put(1, cells, #cells)
save()
return 1
