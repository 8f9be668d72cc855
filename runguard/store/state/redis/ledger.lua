-- KEYS: the mark of this charge, and that of this attempt's withdrawal; then the app's book (a hash) and its holds'
--       expiry (a sorted set); then perhaps a customer's two.
-- ARGV: the fields of a Posting, with the seconds that its mark lives (0: it has none) in place of the charge's id;
--       the latest time that a hold can last until, and the seconds that a customer's book and a withdrawal's mark
--       live; then each book's daily and monthly cap.
local mark, withdrawn = KEYS[1], KEYS[2]
local now, today, release, charge, mark_seconds, hold_id, hold, least_hold, hold_until, attempt, is_withdrawal,
  surely_past, latest_expiry, book_seconds, withdrawn_seconds = unpack(ARGV)
local LONGEST_MARK = 400

-- A mark is a charge's day and amount, and the attempts that stand behind it. Any other value stands for good.
local function count_once()
  if mark_seconds == '0' then return today, read(charge) end
  local earlier = redis.call('SET', mark, today .. ' ' .. charge .. ' ' .. attempt, 'NX', 'GET', 'EX', mark_seconds)
  if not earlier then return today, read(charge) end
  redis.call('SET', mark, #earlier < LONGEST_MARK and earlier .. ' ' .. attempt or '1', 'KEEPTTL')
end

local function take_back()
  local day, amount, attempts = string.match(redis.call('GET', mark) or '', '^(%d+%-%d%d%-%d%d) (%S+)( .*)$')
  if not day then return end
  local others = string.gsub(attempts, ' ' .. attempt, '')
  if others == '' then
    redis.call('DEL', mark)
    return day, add(ZERO, read(amount), -1)
  end
  redis.call('SET', mark, day .. ' ' .. amount .. others, 'KEEPTTL')
end

local function held_by(book, id) return read(redis.call('HGET', book.key, 'hold:' .. id)) end

local function let_go(book, id)
  book.held = at_least_zero(add(book.held, held_by(book, id), -1))
  redis.call('HDEL', book.key, 'hold:' .. id)
  redis.call('ZREM', book.expiry, id)
end

if is_withdrawal == '1' then
  redis.call('SET', withdrawn, 1, 'EX', withdrawn_seconds)
elseif attempt ~= '' and redis.call('EXISTS', withdrawn) == 1 then
  return {{'0', '0', '0'}} -- it was held up on its way, and nobody waits for it
end

local books = {}
for first = 3, #KEYS, 2 do
  local book = read_book(KEYS[first])
  book.expiry, book.daily_cap, book.monthly_cap = KEYS[first + 1], ARGV[first + 13], ARGV[first + 14]
  if today < book.day then -- holds that were taken by a clock that was ahead
    for _, id in ipairs(redis.call('ZRANGE', book.expiry, latest_expiry, '+inf', 'BYSCORE')) do
      redis.call('ZADD', book.expiry, hold_until, id)
    end
  end
  turn_to(book, today, true)
  for _, id in ipairs(redis.call('ZRANGE', book.expiry, '-inf', surely_past, 'BYSCORE')) do let_go(book, id) end
  if release ~= '' then let_go(book, release) end
  if hold_id ~= '' then let_go(book, hold_id) end -- a repeat replaces its own hold
  book.live = book.held
  if surely_past ~= now then
    for _, id in ipairs(redis.call('ZRANGE', book.expiry, '-inf', now, 'BYSCORE')) do
      book.live = at_least_zero(add(book.live, held_by(book, id), -1))
    end
  end
  books[#books + 1] = book
end

local day, amount = (is_withdrawal == '1' and take_back or count_once)()
local granted, totals = read(hold), {}
for _, book in ipairs(books) do
  if day then add_to_book(book, day, amount) end
  for _, limit in ipairs({{book.daily_cap, book.day_usd}, {book.monthly_cap, book.month_usd}}) do
    local room = add(read(limit[1]), add(limit[2], book.live), -1)
    if limit[1] ~= '' and is_below(room, granted) then granted = room end
  end
  totals[#totals + 1] = {write(book.day_usd), write(book.month_usd), write(book.live)}
end

local has_room = hold_id ~= '' and not is_below(granted, read(least_hold ~= '' and least_hold or hold))
for place, book in ipairs(books) do
  if has_room then
    book.held = add(book.held, granted)
    redis.call('HSET', book.key, 'hold:' .. hold_id, write(granted))
    redis.call('ZADD', book.expiry, hold_until, hold_id)
    if place > 1 then redis.call('EXPIRE', book.expiry, book_seconds) end
  end
  write_book(book, place > 1, book_seconds)
end
return totals
