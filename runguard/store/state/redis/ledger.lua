-- KEYS: the mark of this charge; then the app's book (a hash) and its holds' expiry (a sorted set); then perhaps a
--       customer's two.
-- ARGV: the fields of a Posting, with the mark's value and its seconds to live in place of the charge's id, and the
--       seconds that a customer's book lives; then each book's daily and monthly cap.
local now, today, release, charge, mark_value, mark_seconds, hold_id, hold, least_hold, hold_until, book_seconds =
  unpack(ARGV)

local function let_go(book, id)
  book.held = at_least_zero(add(book.held, read(redis.call('HGET', book.key, 'hold:' .. id)), -1))
  redis.call('HDEL', book.key, 'hold:' .. id)
  redis.call('ZREM', book.expiry, id)
end

local books = {}
for first = 2, #KEYS, 2 do
  local book = open_book(KEYS[first], today)
  book.expiry, book.daily_cap, book.monthly_cap = KEYS[first + 1], ARGV[first + 10], ARGV[first + 11]
  for _, id in ipairs(redis.call('ZRANGE', book.expiry, '-inf', now, 'BYSCORE')) do let_go(book, id) end
  if release ~= '' then let_go(book, release) end
  if hold_id ~= '' then let_go(book, hold_id) end -- a repeat replaces its own hold
  books[#books + 1] = book
end

local is_first_charge = mark_value == '' or redis.call('SET', KEYS[1], mark_value, 'NX', 'EX', mark_seconds)
local granted, totals = read(hold), {}
for _, book in ipairs(books) do
  if is_first_charge then
    book.day_usd = at_least_zero(add(book.day_usd, read(charge)))
    book.month_usd = at_least_zero(add(book.month_usd, read(charge)))
  end
  for _, limit in ipairs({{book.daily_cap, book.day_usd}, {book.monthly_cap, book.month_usd}}) do
    local room = add(read(limit[1]), add(limit[2], book.held), -1)
    if limit[1] ~= '' and is_below(room, granted) then granted = room end
  end
  totals[#totals + 1] = {write(book.day_usd), write(book.month_usd), write(book.held)}
end

local has_room = hold_id ~= '' and not is_below(granted, read(least_hold ~= '' and least_hold or hold))
for place, book in ipairs(books) do
  if has_room then
    book.held = add(book.held, granted)
    redis.call('HSET', book.key, 'hold:' .. hold_id, write(granted))
    redis.call('ZADD', book.expiry, hold_until, hold_id)
    if place > 1 then redis.call('EXPIRE', book.expiry, book_seconds) end
  end
  close_book(book, place > 1, book_seconds)
end
return totals
