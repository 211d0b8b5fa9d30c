--- A limit and a cost, as `terms.rs` writes them. Within one request, each charge has its own.
---@class Term
---@field algorithm Algorithm
---@field check function The algorithm's, or else that of guards.lua
---@field charge function `record`, or else that of guards.lua
---@field record function Charges the cost without asking, and bills it if it is billed
---@field at integer Where its cell starts for the subject in hand, and so most likely for the next
---@field id integer
---@field cost integer
---@field level integer The most use at which the cost still fits; negative if it never does
---@field per integer The rule's length of time
---@field amount integer The rate's amount, or the quota's allowance
---@field more integer Where the words lie that only its algorithm has
---@field labels integer Where the ledger's labels lie among the texts; 0 if it is not billed
---@field today integer? The date by its calendar, if it is billed
---@field line_at integer? As `at`, for its line of the ledger
---@field shadow boolean?
---@field quota Term? For a throttle, the quota in whose overage it applies
---@field ban integer?
---@field is_due boolean? What the guard's check found
---@field is_new boolean? The same

--- The algorithms follow the weir-limits crate, and tests hold the two to the same answers.
--- `check` brings a cell up to now and tells whether the cost fits. It comes before any other call.
---@class Algorithm
---@field prepare? fun(term: Term)
---@field check fun(cells: Cells, at: integer, term: Term, now: integer, subject: integer): boolean
---@field charge fun(cells: Cells, at: integer, term: Term, now: integer, subject: integer)
---@field refund fun(cells: Cells, at: integer, term: Term, now: integer, subject: integer, mark: integer)
---@field clear? fun(term: Term, subject: integer) Deletes what it keeps outside its cells
---@field start? fun(cells: Cells, at: integer): integer A calendar quota's period's
---@field use? fun(cells: Cells, at: integer, term: Term): integer, integer A quota's use and allowance
---@field is_rolling? boolean

-- All that the node has sent; see batch.lua.
local words = to_numbers(ARGV[4])

-- Lua knows no time zones. So a quota's own words are a calendar: the four boundaries of the three
-- periods around the node's time, then the two midnights around it, and the dates of those three days.

--- The start and end of the period that holds a time.
---@param term Term
---@param now integer
---@return integer, integer
local function period_at(term, now)
  local at = term.more
  if now >= words[at + 1] then at = now < words[at + 2] and at + 1 or at + 2 end
  return words[at], max(words[at + 1], now + 1)
end

---@param term Term
---@param now integer
---@return integer
local function date_at(term, now)
  local at = term.more + 4
  return words[now < words[at] and at + 2 or now < words[at + 1] and at + 3 or at + 4]
end

-- By the codes of terms.rs.
local MODULES = { "buckets", "buckets", "windows", "windows", "logs", "slots", "quota", "logs" }
local ALGORITHMS = {
  "token_bucket", "leaky_bucket", "fixed_window", "sliding_window", "sliding_log", "concurrency", "calendar_quota", "rolling_quota",
}

---@type Term[]
local terms = {}

--- Adds a term to `terms`.
---@param position integer
---@return integer position Of what follows
local function read_term(position)
  local kind, id, cost, level, per, amount, labels, shadow, quota, ban, more_size = unpack(words, position, position + 10)
  local algorithm = require(MODULES[kind])[ALGORITHMS[kind]]
  local record = labels > 0 and require("billing").charge_and_bill or algorithm.charge
  local term = {
    algorithm = algorithm, check = algorithm.check, charge = record, record = record, at = FIRST_CELL,
    id = id, cost = cost, level = level, per = per, amount = amount, more = position + 11, labels = labels,
  }
  if algorithm.prepare then algorithm.prepare(term) end
  if labels > 0 then term.today, term.line_at = date_at(term, time), FIRST_CELL end
  if shadow + quota + ban > 0 then
    term.shadow, term.quota, term.ban = shadow == 1, terms[quota], ban > 0 and ban or nil
    term.check, term.charge = require("guards").check, require("guards").charge
  end
  terms[#terms + 1] = term
  return term.more + more_size
end

