-- KEYS: the app's book, then the book of each charge.
-- ARGV: the batch's source and number, the seconds that a customer's book lives, then each charge's day and amount.
local source = 'batch:' .. ARGV[1]
if (tonumber(redis.call('HGET', KEYS[1], source)) or 0) >= tonumber(ARGV[2]) then return end
redis.call('HSET', KEYS[1], source, ARGV[2])

for place = 2, #KEYS do
  local book = read_book(KEYS[place])
  add_to_book(book, ARGV[2 * place], read(ARGV[2 * place + 1]))
  write_book(book, KEYS[place] ~= KEYS[1], ARGV[3])
end
