-- The check and the charge of a limit that is a throttle or a shadow, or that bans.
local guards = {}

---@param cells Cells
---@param quota Term
---@return boolean
local function ends_in_overage(cells, quota)
  local used, allowance = quota.algorithm.use(cells, quota.at, quota)
  return allowance - used < max(quota.cost, 1)
end

function guards.check(cells, at, term, now, subject)
  term.is_new, term.is_due = cells[at + 1] == 0, false
  if term.quota and not ends_in_overage(cells, term.quota) then return true end
  term.is_due = term.algorithm.check(cells, at, term, now, subject)
    and not (term.ban and cells[find(cells, term.id + BAN) + 1] > now)
  return term.is_due or term.shadow
end

function guards.charge(cells, at, term, now, subject)
  if term.is_due then
    term.record(cells, at, term, now, subject)
  elseif term.is_new then
    -- What is never charged takes no room.
    blank(cells, at)
  end
end

return guards
