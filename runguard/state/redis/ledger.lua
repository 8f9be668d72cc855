-- The ledger is one hash, so eviction takes all of it or none. Its rows are those of sql/ledger.py.
local ledger, hold_expiry, outbox = KEYS[1], KEYS[2], KEYS[3]
local PICOS, MOST, LONGEST_HOLD = 1e12, 1e15, 25 * 3600
local EMPTY = {0, 0, 0, 0}

-- A command costs more than the rest of a script, so rows are read and written together. False: there is none.
local rows, changed = {}, {}

local function get(name)
  if rows[name] == nil then
    local packed = redis.call('HGET', ledger, name)
    rows[name] = packed and cmsgpack.unpack(packed)
  end
  return rows[name]
end

local function load(names)
  local missing, count = {}, 0
  for i = 1, #names do
    if rows[names[i]] == nil then missing[count + 1], count = names[i], count + 1 end
  end
  if count == 0 then return end
  local found = redis.call('HMGET', ledger, unpack(missing))
  for i = 1, count do rows[missing[i]] = found[i] and cmsgpack.unpack(found[i]) end
end

local function put(name, row) rows[name], changed[name] = row, true end

local function flush()
  local fields, count = {}, 0
  for name in pairs(changed) do
    if rows[name] then
      fields[count + 1], fields[count + 2], count = name, cmsgpack.pack(rows[name]), count + 2
    else
      redis.call('HDEL', ledger, name)
    end
  end
  for first = 1, count, 1000 do redis.call('HSET', ledger, unpack(fields, first, math.min(first + 999, count))) end
end

local function live(row, now) return row and row[1] > now and row end

-- Rows and additions both begin with an expiry, dollars, picodollars and a count.
local function plus(row, expires, dollars, picos, count)
  picos = row[3] + picos
  dollars, count = row[2] + dollars, row[4] + count
  if picos >= PICOS or picos < 0 then
    local carry = math.floor(picos / PICOS)
    dollars, picos = dollars + carry, picos - carry * PICOS
  end
  if dollars < 0 then dollars, picos = 0, 0 end
  return {row[1] > expires and row[1] or expires, dollars < MOST and dollars or MOST, picos, count < MOST and count or MOST}
end

local function expiring(row, expires) return {expires, row[2], row[3], row[4]} end

-- The names of a spread's counters, and when each expires.
local function counters_of(spread)
  local names, expiries, count = {}, {}, 0
  for _, scope in ipairs(spread[3]) do
    for period, expires in pairs(spread[4]) do
      count = count + 1
      names[count], expiries[count] = 'c:' .. scope .. '/' .. period, expires
    end
  end
  return names, expiries
end

local function scope_of(counter) return string.match(counter, '^[^/]*') end

-- The holds on a cleared counter's scope must forget it, or their release would take away those that come later.
local function leave_scope(hold, counter)
  for place, scope in ipairs(hold[4]) do
    if scope == scope_of(counter) then return table.remove(hold[4], place) end
  end
end

local function take(hold)
  if get('h:' .. hold[5]) then return end
  put('h:' .. hold[5], hold)
  redis.call('ZADD', hold_expiry, hold[1], hold[5])
  for _, scope in ipairs(hold[4]) do put('p:' .. scope, plus(get('p:' .. scope) or EMPTY, hold[1], hold[2], hold[3], 1)) end
end

local function release(id)
  redis.call('ZREM', hold_expiry, id)
  local hold = get('h:' .. id)
  if not hold then return end
  put('h:' .. id, false)
  for _, scope in ipairs(hold[4]) do
    local pool = plus(get('p:' .. scope) or EMPTY, 0, -hold[2], -hold[3], -1)
    put('p:' .. scope, pool[4] > 0 and pool)
  end
end

local function release_expired(now)
  for _, id in ipairs(redis.call('ZRANGE', hold_expiry, '-inf', now, 'BYSCORE')) do release(id) end
  for _, id in ipairs(redis.call('ZRANGE', hold_expiry, now + LONGEST_HOLD, '(inf', 'BYSCORE')) do release(id) end
end
