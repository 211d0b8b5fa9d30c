-- Redis runs a script from its top for every call, and making its functions is much of the cost. So
-- `scripts.rs` wraps the files that a batch may not need as modules, which run when first required.
---@type table<string, fun(): table>, table<string, table>
local modules, loaded = {}, {}

---@param name string
---@return table
local function require(name)
  loaded[name] = loaded[name] or modules[name]()
  return loaded[name]
end

