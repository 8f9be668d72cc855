-- Lua has only floats, so an amount is a pair: whole dollars, and twelve decimals that are never below zero.
local UNIT = 1e12
local ZERO = {0, 0}

local function add(a, b, sign)
  local decimals = a[2] + (sign or 1) * b[2]
  local carry = math.floor(decimals / UNIT)
  return {a[1] + (sign or 1) * b[1] + carry, decimals - carry * UNIT}
end

local function read(text)
  local minus, whole, decimals = string.match(text or '', '^(%-?)(%d+)%.(%d+)$')
  return add(ZERO, {tonumber(whole or 0), tonumber(decimals or 0)}, minus == '-' and -1 or 1)
end

local function write(amount) return string.format('%.0f.%012.0f', amount[1], amount[2]) end
local function at_least_zero(amount) return amount[1] < 0 and ZERO or amount end
local function is_below(a, b) return add(a, b, -1)[1] < 0 end

-- A book is the day's and the month's spend of an app or of one customer, and what is held.
local function open_book(key, today)
  local stored = redis.call('HMGET', key, 'day', 'day_usd', 'month_usd', 'held_usd')
  local book = {key = key, day_usd = read(stored[2]), month_usd = read(stored[3]), held = read(stored[4])}
  book.day = string.match(stored[1] or '', '^%d+%-%d%d%-%d%d$') or ''
  if today > book.day then -- never backwards, since servers' clocks differ
    if string.sub(today, 1, 7) ~= string.sub(book.day, 1, 7) then book.month_usd = ZERO end
    book.day, book.day_usd = today, ZERO
  end
  return book
end

local function close_book(book, is_customers, seconds)
  redis.call('HSET', book.key, 'day', book.day, 'day_usd', write(book.day_usd), 'month_usd', write(book.month_usd),
    'held_usd', write(book.held))
  if is_customers then redis.call('EXPIRE', book.key, seconds) end
end
