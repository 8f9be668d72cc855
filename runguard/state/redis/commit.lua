-- Reads, or commits. KEYS: the ledger's three, the charge's id, and then a record and its log for each key.
-- ARGV: the plan; the entry's stream, number, change and history; then each write's value, parts and log entries.
local epoch, now, names, key_count, has_charge, without_hold, with_logs, seen, at_most, writes, log_length, drop_seconds =
  unpack(cmsgpack.unpack(ARGV[1]))
local charge = KEYS[4]

-- `names` has a mark for each key, and then each counter with its pool.
local found = redis.call('HMGET', ledger, 'epoch', unpack(names))
if epoch ~= '' and (found[1] ~= epoch or redis.call('EXISTS', hold_expiry, outbox) < 2) then return 0 end
local has_holds = false
for i = 1, #names do
  rows[names[i]] = found[i + 1] and cmsgpack.unpack(found[i + 1])
  has_holds = has_holds or (i > key_count and (i - key_count) % 2 == 0 and found[i + 1])
end
if has_holds then release_expired(now) end

local function balances(left_out)
  local all = {}
  for i = key_count + 1, #names, 2 do
    local spent, held = live(rows[names[i]], now) or EMPTY, rows[names[i + 1]] or EMPTY
    if left_out and held[4] > 0 then
      for _, scope in ipairs(left_out[4]) do
        if 'p:' .. scope == names[i + 1] then held = plus(held, 0, -left_out[2], -left_out[3], -1) end
      end
    end
    all[#all + 1] = {spent[2], spent[3], spent[4], held[2], held[3], held[4]}
  end
  return all
end

local before = balances(without_hold ~= '' and get('h:' .. without_hold))
local is_charged = has_charge and redis.call('EXISTS', charge) == 1
local change = ARGV[4] ~= '' and cmsgpack.unpack(ARGV[4])

local function may_apply()
  if not writes or (is_charged and change and change[3] ~= '') then return false end
  for i, expected in ipairs(seen) do
    local mark = live(rows[names[i]], now)
    if (redis.call('HGET', KEYS[3 + 2 * i], 'v') or '') ~= expected[1] or (mark and mark[1] or 0) ~= expected[2] then
      return false
    end
  end
  for i, most in ipairs(at_most) do
    local used = before[i]
    -- Exact near zero, where it matters.
    if most and (used[1] + used[4] - most[1]) * PICOS + (used[2] + used[5] - most[2]) > 0 then return false end
  end
  return true
end

if not may_apply() then
  local reply = {cmsgpack.pack(before), is_charged and 1 or 0}
  for i = 1, key_count do
    local log = with_logs and redis.call('LRANGE', KEYS[4 + 2 * i], 0, -1) or {}
    reply[2 + i] = {found[i + 1], redis.call('HGETALL', KEYS[3 + 2 * i]), log}
  end
  flush()
  return reply
end

local function clear(counter)
  local row = get('c:' .. counter)
  if row then put('c:' .. counter, {row[1], 0, 0, 0}) end
  for _, id in ipairs(get('p:' .. scope_of(counter)) and redis.call('ZRANGE', hold_expiry, 0, -2) or {}) do
    local hold = get('h:' .. id)
    if hold then
      release(id)
      leave_scope(hold, counter)
      if #hold[4] > 0 then take(hold) end
    end
  end
end

local has_moved = without_hold ~= ''
if change then
  local _, cleared, charge_id, charge_expires, additions, releases, holds, marks, dropped, spreads, lifetimes = unpack(change)
  for _, counter in ipairs(cleared) do clear(counter) end
  for _, added in ipairs(additions) do
    put('c:' .. added[5], plus(live(get('c:' .. added[5]), now) or EMPTY, unpack(added)))
  end
  for _, spread in ipairs(spreads) do
    local counters, expiries = counters_of(spread)
    load(counters)
    for i, name in ipairs(counters) do put(name, plus(live(rows[name], now) or EMPTY, expiries[i], spread[1], spread[2], 0)) end
  end
  for counter, expires in pairs(lifetimes) do
    local row = live(get('c:' .. counter), now)
    if row then put('c:' .. counter, expiring(row, expires)) end
  end
  for _, id in ipairs(releases) do release(id) end
  for _, hold in ipairs(holds) do take(hold) end
  for key, mark in pairs(marks) do put('m:' .. key, mark) end
  for i, key in ipairs(dropped) do
    put('d:' .. key, {change[1] + drop_seconds})
    redis.call('DEL', KEYS[3 + 2 * (key_count + i)], KEYS[4 + 2 * (key_count + i)])
  end
  if charge_id ~= '' then redis.call('SET', charge, '1', 'EX', math.max(math.ceil(charge_expires - now), 1)) end
  has_moved = has_moved or #cleared + #additions + #spreads + #releases + #holds > 0
end
if has_moved then before = balances() end
local after = cmsgpack.pack(before)
flush()

local next_argument = 6
for _, write in ipairs(writes) do
  local place, version, seconds, parts, dropped_parts, entries, replaces, keeps_balances = unpack(write)
  local record, log = KEYS[3 + 2 * place], KEYS[4 + 2 * place]
  local last_part = next_argument + 2 * parts
  if replaces then redis.call('DEL', record, log) end
  redis.call('HSET', record, 'v', version, 'b', keeps_balances and after or '', 'h', unpack(ARGV, next_argument, last_part))
  if #dropped_parts > 0 then redis.call('HDEL', record, unpack(dropped_parts)) end
  redis.call('EXPIRE', record, seconds)
  if entries > 0 then
    if redis.call('RPUSH', log, unpack(ARGV, last_part + 1, last_part + entries)) > log_length then
      redis.call('LTRIM', log, -log_length, -1)
    end
  end
  redis.call('EXPIRE', log, seconds)
  next_argument = last_part + entries + 1
end

-- Last, so that a script which stops at a damaged key leaves nothing for the database.
if change then redis.call('XADD', outbox, '*', 's', ARGV[2], 'n', ARGV[3], 'c', ARGV[4], 'h', ARGV[5]) end
return after
