#!lua
-- KEYS: totals and holds (hash), the holds' expiry (sorted set), the mark of this charge.
-- ARGV: the fields of a Posting, with the mark's value and its seconds to live in place of the charge's id.
local ledger, expiry, mark = KEYS[1], KEYS[2], KEYS[3]
local now, today, release, charge, mark_value, mark_seconds, hold_id, hold, least_hold, hold_until, daily_cap,
  monthly_cap = unpack(ARGV)

-- Lua has only floats, so an amount is a pair: whole dollars, and twelve decimals.
local UNIT = 1e12
local function read(text)
  local whole, decimals = string.match(text or '', '^(%d+)%.(%d+)$')
  return {tonumber(whole or 0), tonumber(decimals or 0)}
end
local function write(amount) return string.format('%.0f.%012.0f', amount[1], amount[2]) end
local function add(a, b, sign)
  local decimals = a[2] + (sign or 1) * b[2]
  local carry = math.floor(decimals / UNIT)
  return {a[1] + (sign or 1) * b[1] + carry, decimals - carry * UNIT}
end
local function at_least_zero(amount) return amount[1] < 0 and read() or amount end
local function is_below(a, b) return add(a, b, -1)[1] < 0 end

local stored = redis.call('HMGET', ledger, 'day', 'day_usd', 'month_usd', 'held_usd')
local day = string.match(stored[1] or '', '^%d+%-%d%d%-%d%d$') or ''
local day_usd, month_usd, held = read(stored[2]), read(stored[3]), read(stored[4])
if today > day then -- never backwards, since servers' clocks differ
  if string.sub(today, 1, 7) ~= string.sub(day, 1, 7) then month_usd = read() end
  day, day_usd = today, read()
end

local function let_go(id)
  held = at_least_zero(add(held, read(redis.call('HGET', ledger, 'hold:' .. id)), -1))
  redis.call('HDEL', ledger, 'hold:' .. id)
  redis.call('ZREM', expiry, id)
end
for _, id in ipairs(redis.call('ZRANGE', expiry, '-inf', now, 'BYSCORE')) do let_go(id) end
if release ~= '' then let_go(release) end
if hold_id ~= '' then let_go(hold_id) end -- a repeat replaces its own hold

if mark_value == '' or redis.call('SET', mark, mark_value, 'NX', 'EX', mark_seconds) then
  local minus, amount = string.match(charge, '^(%-?)(.*)$')
  local sign = minus == '' and 1 or -1
  day_usd, month_usd = at_least_zero(add(day_usd, read(amount), sign)), at_least_zero(add(month_usd, read(amount), sign))
end

local function cut_to_room(amount, spent, cap)
  if cap == '' then return amount end
  local room = add(read(cap), add(spent, held), -1)
  return is_below(room, amount) and room or amount
end

local held_before = held
if hold_id ~= '' then
  local granted = cut_to_room(cut_to_room(read(hold), day_usd, daily_cap), month_usd, monthly_cap)
  if not is_below(granted, read(least_hold ~= '' and least_hold or hold)) then
    held = add(held, granted)
    redis.call('HSET', ledger, 'hold:' .. hold_id, write(granted))
    redis.call('ZADD', expiry, hold_until, hold_id)
  end
end

redis.call('HSET', ledger, 'day', day, 'day_usd', write(day_usd), 'month_usd', write(month_usd), 'held_usd', write(held))
return {write(day_usd), write(month_usd), write(held_before)}
