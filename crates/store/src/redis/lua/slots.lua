-- Each node that holds slots has a lease: a cell whose state is the node and how many it holds.
-- A node frees slots, and renews its lease, by stating how many it holds now.
local concurrency = {}
local node, lease_length = tonumber(ARGV[2]), tonumber(ARGV[3])

--- Where this node's lease starts.
---@param cells Cells
---@param term Term
---@return integer
local function own_lease(cells, term)
  for at = FIRST_CELL, #cells, CELL do
    if cells[at] == term.id + LEASE and cells[at + 2] == node then return at end
  end
  local at = find(cells, -1)
  cells[at], cells[at + 2] = term.id + LEASE, node
  return at
end

---@param cells Cells
---@param at integer Where the lease starts
---@param count integer
---@param now integer
local function hold(cells, at, count, now)
  cells[at + 1], cells[at + 3] = count > 0 and now + lease_length or 0, min(count, MAX_AMOUNT)
end

--- The limit's own cell is never stored. It tells the node how many slots are taken.
function concurrency.check(cells, own, term, now)
  local taken = 0
  for at = FIRST_CELL, #cells, CELL do
    if cells[at] == term.id + LEASE and cells[at + 1] > now then taken = taken + cells[at + 3] end
  end
  cells[own + 4], cells.is_restated = taken, true
  return taken <= term.level
end

function concurrency.charge(cells, _, term, now)
  local at = own_lease(cells, term)
  hold(cells, at, (cells[at + 1] > now and cells[at + 3] or 0) + term.cost, now)
end

--- The term's cost is how many slots the node holds.
---@param cells Cells
---@param term Term
---@param now integer
function concurrency.renew(cells, term, now)
  hold(cells, own_lease(cells, term), term.cost, now)
end

return { concurrency = concurrency }
