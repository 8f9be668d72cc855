-- KEYS: the pending spend, the mark of this charge, and the list of its sender's latest charges.
-- ARGV: the seconds that the mark lives, the charge's name in the list, the list's length and seconds, then the rows.
local pending, mark, latest = unpack(KEYS)
if not redis.call('SET', mark, 1, 'NX', 'EX', ARGV[1]) then return end
-- An outage can outlast the mark. The list does not move while its sender is cut off.
if type(redis.pcall('LPOS', latest, ARGV[2])) == 'number' then return end

add_spend(pending, 5, #ARGV)
if type(redis.pcall('LPUSH', latest, ARGV[2])) ~= 'number' then -- something else lies under its key
  redis.call('DEL', latest)
  redis.call('LPUSH', latest, ARGV[2])
end
redis.call('LTRIM', latest, 0, ARGV[3] - 1)
redis.call('EXPIRE', latest, ARGV[4])
