-- A plan is the terms that a request has for one subject.
---@type Term[][]
local plans = {}

-- What the node is told of each subject that a request names: its cells as they were before the
-- charges, and their length in bytes, negative if the request was refused. From those the node works
-- out every header. The first place is kept for the reply's head.
---@type string[], integer[]
local sightings, lengths = { "" }, {}
local seen = 0

-- Between two subjects of one request, where the next operation's code would be.
local AND = 0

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
  local sighting, place = cells.is_restated and to_packed(cells, #cells) or packed, seen + 1
  sightings[place + 1] = sighting
  seen = place

  position = position + 2
  if words[position] == AND then position, admitted = judge(position + 1, commit, admitted) end
  lengths[place] = admitted and #sighting or -#sighting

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

