-- Reads, or commits. KEYS: the ledger's three, the charge's id, and then a record and its log for each key.
-- ARGV: the plan; the entry's stream, number, change and history; then each write's value, parts and log entries.
local epoch, now, keys, counters, has_charge, without_hold, with_logs, seen, at_most, writes, log_length, drop_seconds =
  unpack(cmsgpack.unpack(ARGV[1]))
local charge = KEYS[4]
if epoch ~= '' and (redis.call('EXISTS', ledger, hold_expiry, outbox) < 3 or redis.call('HGET', ledger, 'epoch') ~= epoch) then
  return 0
end

local function balances(left_out)
  local all = {}
  for i, counter in ipairs(counters) do
    local scope = scope_of(counter)
    local spent, held = live(get('c:' .. counter), now) or EMPTY, get('p:' .. scope) or EMPTY
    for _, other in ipairs(left_out and held[4] > 0 and left_out[4] or {}) do
      if other == scope then held = plus(held, 0, -left_out[2], -left_out[3], -1) end
    end
    all[i] = {spent[2], spent[3], spent[4], held[2], held[3], held[4]}
  end
  return all
end

if #counters > 0 and redis.call('ZCARD', hold_expiry) > 1 then release_expired(now) end
local before = balances(without_hold ~= '' and get('h:' .. without_hold))
local is_charged = has_charge and redis.call('EXISTS', charge) == 1
local change = ARGV[4] ~= '' and cmsgpack.unpack(ARGV[4])

local function may_apply()
  if not writes or (is_charged and change and change[3] ~= '') then return false end
  for i, expected in ipairs(seen) do
    local mark = live(get('m:' .. keys[i]), now)
    if (redis.call('HGET', KEYS[3 + 2 * i], 'v') or '') ~= expected[1] or (mark and mark[1] or 0) ~= expected[2] then
      return false
    end
  end
  for i, most in ipairs(at_most) do
    local used = plus({0, before[i][1], before[i][2], 0}, 0, before[i][4], before[i][5], 0)
    if most and (used[2] > most[1] or (used[2] == most[1] and used[3] > most[2])) then return false end
  end
  return true
end

if not may_apply() then
  local reply = {cmsgpack.pack(before), is_charged and 1 or 0}
  for i, key in ipairs(keys) do
    local log = with_logs and redis.call('LRANGE', KEYS[4 + 2 * i], 0, -1) or {}
    reply[2 + i] = {redis.call('HGET', ledger, 'm:' .. key), redis.call('HGETALL', KEYS[3 + 2 * i]), log}
  end
  return reply
end

local function clear(counter)
  local row = get('c:' .. counter)
  if row then put('c:' .. counter, {row[1], 0, 0, 0}) end
  for _, id in ipairs(get('p:' .. scope_of(counter)) and redis.call('ZRANGE', hold_expiry, 0, -2) or {}) do
    local hold = get('h:' .. id)
    if hold and leave_scope(hold, counter) then
      release(id)
      if #hold[4] > 0 then take(hold) end
    end
  end
end

local has_moved = without_hold ~= ''
if change then
  local _, cleared, charge_id, charge_expires, additions, releases, holds, marks, dropped = unpack(change)
  for _, counter in ipairs(cleared) do clear(counter) end
  for _, added in ipairs(additions) do
    put('c:' .. added[5], plus(live(get('c:' .. added[5]), now) or EMPTY, unpack(added)))
  end
  for _, id in ipairs(releases) do release(id) end
  for _, hold in ipairs(holds) do take(hold) end
  for key, mark in pairs(marks) do put('m:' .. key, mark) end
  for i, key in ipairs(dropped) do
    put('d:' .. key, {change[1] + drop_seconds})
    redis.call('DEL', KEYS[3 + 2 * (#keys + i)], KEYS[4 + 2 * (#keys + i)])
  end
  if charge_id ~= '' then redis.call('SET', charge, 1, 'EX', math.max(math.ceil(charge_expires - now), 1)) end
  has_moved = has_moved or #cleared + #additions + #releases + #holds > 0
end
if has_moved then before = balances() end
local after = cmsgpack.pack(before)

local next_argument = 6
for i, write in ipairs(writes) do
  local record, log = KEYS[3 + 2 * i], KEYS[4 + 2 * i]
  local version, seconds, parts, dropped_parts, entries, replaces, keeps_balances = unpack(write)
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
