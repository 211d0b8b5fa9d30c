-- Runs a batch of operations, at most once however often it is sent. Returns the time and a reply.
--
-- KEYS: the subjects, the session of the node's lane, and a key that is absent.
-- ARGV: the manual time, the node, the length of a lease, the words, the texts, and for each subject
-- the place of its consumer's name among the texts.
-- The words are doubles: the batch's number, the node's time, the number of terms, the terms, the
-- number of plans, the plans, and then the operations.
-- The reply is the batch's number, how many operations it had and the time, and then the parts of
-- decide.lua. A word that is not a number stands before each part.
local SEPARATOR = "\255\255\255\255\255\255\255\255"
local SESSION_TTL = "86400000"
-- Within this, the calendars that the node has sent cover Redis's time.
local MAX_SKEW = 1800e6
-- The codes are those of `Code` in batch.rs.
local DECIDE, PEEK = 1, 2

local subject_count = #KEYS - 2
local session = KEYS[subject_count + 1]
local latest = call("GETRANGE", session, "0", "7")
if latest ~= "" and unpack_struct("<d", latest) >= words[1] then
  return { time, call("GET", session) }
end
if subject_count > 0 and math.abs(time - words[2]) > MAX_SKEW then
  return redis.error_reply("ERR Redis's clock has jumped")
end

local position = 4
for _ = 1, words[position - 1] do position = read_term(position) end
for index = 1, words[position] do
  local plan, size = {}, words[position + 1]
  for offset = 1, size do plan[offset] = terms[words[position + 1 + offset]] end
  plans[index], position = plan, position + 1 + size
end
position = position + 1

fetch(subject_count)
local count, last = 0, #words
while position <= last do
  local code = words[position]
  if code <= PEEK then
    position = judge(position + 1, code == DECIDE, true)
  else
    position = require("settle").run(code, position + 1)
  end
  count = count + 1
end

parts[1] = pack("<ddd", words[1], count, time)
local reply = table.concat(parts, SEPARATOR)
call("SET", session, reply, "PX", SESSION_TTL)
save()
return { time, reply }
