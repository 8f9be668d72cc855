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

-- A book is the spend of an app or of one customer, and what is held. book.py explains its periods.
local PERIODS_KEPT = 12

local function turn_to(book, day, is_today)
  if day == book.day then return end
  local periods = {}
  for name, usd, counted in string.gmatch(redis.call('HGET', book.key, 'periods') or '', '([%d-]+)=([%d.]+)/([%d.]+)') do
    periods[#periods + 1] = {name = name, usd = read(usd), counted = read(counted)}
  end
  local function use(name)
    local period = {name = name, usd = ZERO, counted = ZERO}
    for place = #periods, 1, -1 do
      if periods[place].name == name then period = table.remove(periods, place) end
    end
    periods[#periods + 1] = period
    return period
  end
  local function total(name)
    local period = use(name)
    for _, other in ipairs(periods) do
      if is_today and #other.name == #name and other.name > name then
        period.usd, other.counted = add(period.usd, add(other.usd, other.counted, -1)), other.usd
      end
    end
    period.usd = at_least_zero(period.usd)
    return period.usd
  end

  if book.day ~= '' then
    use(book.day).usd = book.day_usd
    use(string.sub(book.day, 1, 7)).usd = book.month_usd
  end
  book.day, book.day_usd, book.month_usd = day, total(day), total(string.sub(day, 1, 7))
  local kept = {}
  for place = math.max(#periods - PERIODS_KEPT + 1, 1), #periods do
    kept[#kept + 1] = periods[place].name .. '=' .. write(periods[place].usd) .. '/' .. write(periods[place].counted)
  end
  redis.call('HSET', book.key, 'periods', table.concat(kept, ' '))
end

local function add_to_book(book, day, amount)
  local latest = day > book.day and day or book.day
  turn_to(book, day, day == latest)
  book.day_usd, book.month_usd = at_least_zero(add(book.day_usd, amount)), at_least_zero(add(book.month_usd, amount))
  turn_to(book, latest, true)
end

local function read_book(key)
  local stored = redis.call('HMGET', key, 'day', 'day_usd', 'month_usd', 'held_usd')
  local day = string.match(stored[1] or '', '^%d+%-%d%d%-%d%d$') or ''
  return {key = key, day = day, day_usd = read(stored[2]), month_usd = read(stored[3]), held = read(stored[4])}
end

local function write_book(book, is_customers, seconds)
  redis.call('HSET', book.key, 'day', book.day, 'day_usd', write(book.day_usd), 'month_usd', write(book.month_usd),
    'held_usd', write(book.held))
  if is_customers then redis.call('EXPIRE', book.key, seconds) end
end
