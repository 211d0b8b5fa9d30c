-- A plan is the terms that a request has for one subject.
---@type Term[][]
local plans = {}

-- The node is told of each subject that a request names: its cells as they were before the charges.
-- From those it works out every header. The first part is kept for the reply's head.
---@type string[], integer
local parts, part_count = { "" }, 1

-- Between two subjects of one request, where the next operation's code would be.
local AND = 0
-- The part that follows those of a refused request.
local REFUSED = ""

--- Judges a request's charges to one subject and to those that follow, and makes all or none.
---@param position integer Of the subject, and then the plan
---@param commit boolean
---@param admitted boolean Whether the earlier charges fit
---@return integer position Of what follows the request
---@return boolean admitted
local function judge(position, commit, admitted)
  local words = words
  local subject, plan = words[position], plans[words[position + 1]]
  local packed = values[subject] or NO_CELLS
  local cells, now = to_numbers(packed), time
  -- While Redis's clock makes up for a step backwards, the subject's stands still.
  if cells[1] > now then now = cells[1] end

  for index = 1, #plan do
    local term = plan[index]
    local at = term.at
    if cells[at] ~= term.id then
      at = find(cells, term.id)
      term.at = at
    end
    if not term.check(cells, at, term, now, subject) then admitted = false end
  end
  part_count = part_count + 1
  parts[part_count] = cells.is_restated and to_packed(cells, #cells) or packed

  position = position + 2
  if words[position] == AND then
    position, admitted = judge(position + 1, commit, admitted)
  elseif not admitted then
    part_count = part_count + 1
    parts[part_count] = REFUSED
  end

  if admitted and commit then
    for index = 1, #plan do
      local term = plan[index]
      term.charge(cells, term.at, term, now, subject)
    end
    cells[1] = now
    put(subject, cells, #cells)
  else
    -- What the checks changed is kept, but what is never charged takes no room.
    put(subject, cells, #packed / 8)
  end
  return position, admitted
end

