-- The operations on one counter. Each takes the counter, already checked, and the position of any
-- words that it has beyond its subject and term.

---@param position integer
---@return Dated
local function dated_at(position)
  local time, start, ends_at, date = unpack(words, position, position + 3)
  return { time = time, start = start, ends_at = ends_at, date = date }
end

--- How far a quota's use and its rolling overage rise while `change` runs.
---@param billed Billed
---@param change fun()
---@return integer, integer
local function rise(billed, change)
  local algorithm = billed.term.algorithm
  local before, allowance = algorithm.use(billed.cells, billed.at, billed.term)
  change()
  local after = algorithm.use(billed.cells, billed.at, billed.term)
  return after - before, algorithm.is_rolling and max(after, allowance) - max(before, allowance) or 0
end

---@param counter Billed
---@param position integer Of the mark, and then the date of the charge
local function refund(counter, position)
  local term, mark = counter.term, words[position]
  local function give_back()
    term.algorithm.refund(counter.cells, counter.at, term, counter.now, counter.subject, mark)
  end
  if term.labels == 0 then return give_back() end
  local used, overage = rise(counter, give_back)
  local dated = dated_at(position + 1)
  if not term.algorithm.is_rolling then dated.ends_at = mark end
  -- What should still have been on the counter, and was not, has been forgiven by a reset.
  require("ledger").post_dated(counter, dated, -term.cost, mark > counter.now and -(term.cost + used) or 0, overage)
end

---@param counter Billed
local function extra(counter)
  counter.term.record(counter.cells, counter.at, counter.term, counter.now, counter.subject)
end

--- The term's level is the most use that leaves something remaining.
---@param counter Billed
local function strike(counter)
  local cells, term, now, subject = counter.cells, counter.term, counter.now, counter.subject
  local at = find(cells, term.id + STRIKES)
  term.algorithm.check(cells, at, term, now, subject)
  term.algorithm.charge(cells, at, term, now, subject)
  if not term.algorithm.check(cells, at, term, now, subject) then
    cells[find(cells, term.id + BAN) + 1] = min(now + term.ban, MAX_TIME)
  end
end

--- Quota use from an outage, or a refund of it.
---@param counter Billed
---@param position integer Of the sign, and then the date of the use
local function late(counter, position)
  local cells, at, term, subject = counter.cells, counter.at, counter.term, counter.subject
  local sign, dated = words[position], dated_at(position + 1)
  local is_rolling = term.algorithm.is_rolling
  local _, overage = rise(counter, function()
    if is_rolling and dated.time + term.per <= counter.now then return end
    if not is_rolling and dated.time < term.algorithm.start(cells, at) then return end
    if sign > 0 then return term.algorithm.charge(cells, at, term, counter.now, subject) end
    term.algorithm.refund(cells, at, term, counter.now, subject, cells[is_rolling and at + 1 or at + 2])
  end)
  if term.labels > 0 then require("ledger").post_dated(counter, dated, sign * term.cost, 0, overage) end
end

---@param counter Billed
local function renew(counter)
  counter.term.algorithm.renew(counter.cells, counter.term, counter.now)
end

---@param counter Billed
---@param position integer Of the sign, which is negative to take a credit back
local function credit(counter, position)
  local cells, at, term = counter.cells, counter.at, counter.term
  local amount = max(words[position] * term.cost, -cells[at + 4])
  cells[at + 4] = min(cells[at + 4] + amount, MAX_AMOUNT)
  if term.labels > 0 then require("ledger").post_credit(counter, amount) end
end

---@param counter Billed
local function reset(counter)
  local cells, at, term = counter.cells, counter.at, counter.term
  if term.labels > 0 then
    local used, allowance = term.algorithm.use(cells, at, term)
    require("ledger").forgive(counter, used, max(used - allowance, 0))
  end
  if term.algorithm.start then cells[at + 3] = 0 else blank(cells, at) end
  blank(cells, find(cells, term.id + STRIKES))
  blank(cells, find(cells, term.id + BAN))
  if term.algorithm.clear then term.algorithm.clear(term, counter.subject) end
end

-- By the codes of `Code` in batch.rs.
local operations = { [3] = refund, [4] = extra, [5] = strike, [6] = late, [7] = renew, [8] = credit, [9] = reset }
local settle = {}

---@param code integer
---@param position integer Of the subject, the term, and the number of further words
---@return integer position Of what follows
function settle.run(code, position)
  local subject, term = words[position], terms[words[position + 1]]
  local cells = to_numbers(values[subject] or NO_CELLS)
  local at, now = find(cells, term.id), max(time, cells[1])
  term.algorithm.check(cells, at, term, now, subject)
  operations[code]({ cells = cells, at = at, term = term, now = now, subject = subject }, position + 3)
  cells[1] = now
  put(subject, cells, #cells)
  return position + 3 + words[position + 2]
end

return settle
