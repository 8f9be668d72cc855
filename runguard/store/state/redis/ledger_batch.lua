-- KEYS: the app's book, then the book of each charge.
-- ARGV: the batch's source and number, the seconds that a customer's book lives, then each charge's day and amount.
local source = 'batch:' .. ARGV[1]
if (tonumber(redis.call('HGET', KEYS[1], source)) or 0) >= tonumber(ARGV[2]) then return end
redis.call('HSET', KEYS[1], source, ARGV[2])

for place = 2, #KEYS do
  local day, amount = ARGV[2 * place], read(ARGV[2 * place + 1])
  local book = open_book(KEYS[place], day)
  if day == book.day then book.day_usd = at_least_zero(add(book.day_usd, amount)) end
  if string.sub(day, 1, 7) == string.sub(book.day, 1, 7) then
    book.month_usd = at_least_zero(add(book.month_usd, amount))
  end
  close_book(book, KEYS[place] ~= KEYS[1], ARGV[3])
end
