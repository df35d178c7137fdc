-- Shapes Lua 5.1's standard library into the one that Karmada's scripts expect, and closes each way in which a
-- library call could outlast the limits. Loops written here are timed like the script's own.
local host = ...
local error, select, type = error, select, type
local c_pcall, c_tostring, c_format = pcall, tostring, string.format
local c_concat, c_sort, sub, floor = table.concat, table.sort, string.sub, math.floor
local next, rawset, setmetatable, tonumber = next, rawset, setmetatable, tonumber
local find, caught, number_text = host.find, host.caught, host.number_text

local function forbid(library, prefix, names)
  for _, name in ipairs(names) do
    library[name] = function() error(prefix .. name .. " is not available to scripts", 2) end
  end
end
forbid(_G, "", {
  "collectgarbage", "dofile", "getfenv", "setfenv", "getmetatable", "setmetatable", "load", "loadfile", "loadstring",
  "rawequal", "rawget", "rawset", "module", "newproxy",
})
forbid(string, "string.", { "dump", "gsub", "rep" })
coroutine, gcinfo, table.foreach, table.foreachi, table.setn = nil, nil, nil, nil, nil
os = { time = host.time, date = host.date }

-- What a script prints could be a Secret.
function print() end

local modules = { kube = host.kube, math = math, os = os, string = string, table = table }
function require(name)
  return modules[name] or error("module " .. c_tostring(name) .. " not found: there is only kube", 2)
end

-- `caught` raises again when a limit was hit. A handler runs only after that, and after unwinding: inside the
-- timer's own error, Lua would run it with the timer off.
local function settle(ok, ...)
  if ok then return true, ... end
  return false, caught((...))
end
local function pcall(...) return settle(c_pcall(...)) end
local function handle(handler, ok, ...)
  if ok then return true, ... end
  return false, (select(2, pcall(handler, ...)))
end
function xpcall(body, handler) return handle(handler, pcall(body)) end
_G.pcall = pcall

local function tostring(value)
  if type(value) == "number" then return number_text(value) end
  return c_tostring(value)
end
_G.tostring = tostring

string.find, string.match = find, host.match
function string.gmatch(text, pattern)
  local from = 0
  local function step(next_from, ...)
    if not next_from then return nil end
    from = next_from
    return ...
  end
  return function() return step(host.next_match(text, pattern, from)) end
end
string.gfind = string.gmatch

-- Go's verbs: %s and %v take any value, and %d takes any text.
function string.format(format, ...)
  local values, parts, at, used = { ... }, {}, 1, 0
  while true do
    local first, last, flags, verb = find(format, "%%([-+ #%d.]*)(.?)", at)
    if not first then break end
    local piece = "%"
    if verb ~= "%" then
      used = used + 1
      local value = values[used]
      if verb == "s" or verb == "v" or verb == "t" or (verb ~= "q" and tonumber(value) == nil) then
        verb, value = "s", tostring(value)
      end
      piece = (flags == "" and verb == "s") and value or c_format("%" .. flags .. verb, value)
    end
    parts[#parts + 1] = sub(format, at, first - 1) .. piece
    at = last + 1
  end
  return c_concat(parts) .. sub(format, at)
end

local function expect_table(value, name)
  if type(value) ~= "table" then
    error("bad argument #1 to '" .. name .. "' (table expected, got " .. type(value) .. ")", 3)
  end
end

-- The order in which each table got its keys: see key_order.rs.
local ranks, last_rank = setmetatable({}, { __mode = "k" }), 0
local function rank(map, key)
  local known = ranks[map] or {}
  last_rank = last_rank + 1
  ranks[map], known[key] = known, known[key] or last_rank
end
local recording = {
  __newindex = function(map, key, value)
    rawset(map, key, value)
    if value ~= nil and type(key) ~= "number" then rank(map, key) end
  end,
}
function __ordered(map, ...)
  local keys = { ... }
  for index = 1, #keys do
    if map[keys[index]] ~= nil then rank(map, keys[index]) end
  end
  return setmetatable(map, recording)
end

-- Numbers first, then the keys of unknown age (all those of an input) by name, then the others as they were added.
function pairs(map)
  expect_table(map, "pairs")
  local known, keys, at = ranks[map] or {}, {}, 0
  for key in next, map do keys[#keys + 1] = key end
  c_sort(keys, function(a, b)
    if known[a] ~= known[b] then return (known[a] or 0) < (known[b] or 0) end
    if type(a) ~= type(b) then return type(a) < type(b) end
    return (type(a) == "number" or type(a) == "string") and a < b
  end)
  return function()
    repeat at = at + 1 until keys[at] == nil or map[keys[at]] ~= nil
    return keys[at], map[keys[at]]
  end
end

function table.concat(list, separator, first, last)
  expect_table(list, "concat")
  local parts = {}
  for index = first or 1, last or #list do
    local value = list[index]
    if type(value) ~= "string" and type(value) ~= "number" then
      error("invalid value (" .. type(value) .. ") at index " .. index .. " in table for 'concat'", 2)
    end
    parts[#parts + 1] = tostring(value)
  end
  return c_concat(parts, separator)
end

function table.insert(list, ...)
  expect_table(list, "insert")
  if select("#", ...) < 2 then
    list[#list + 1] = ...
    return
  end
  local position, value = ...
  position = floor(position)
  for index = #list, position, -1 do list[index + 1] = list[index] end
  list[position] = value
end

function table.remove(list, position)
  expect_table(list, "remove")
  local last = #list
  position = floor(position or last)
  if position < 1 or position > last then return nil end
  local value = list[position]
  for index = position, last do list[index] = list[index + 1] end
  return value
end

function table.sort(list, before)
  expect_table(list, "sort")
  c_sort(list, function(a, b)
    if before then return (before(a, b)) end
    return a < b
  end)
end

-- C's generator belongs to the whole process. This one starts afresh in each call, so a rule stays repeatable.
local seed = 20240229
function math.randomseed(new) seed = floor(new) % 2147483646 + 1 end
function math.random(low, high)
  seed = seed * 48271 % 2147483647
  local fraction = (seed - 1) / 2147483646
  if not low then return fraction end
  if not high then low, high = 1, low end
  return low + floor(fraction * (high - low + 1))
end
