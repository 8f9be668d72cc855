-- KEYS: the pending spend, the batch that is on its way to the database, and the source's name and latest number.
-- ARGV: a name for the source, if it has none.
local pending, batch, source = KEYS[1], KEYS[2], KEYS[3]
if redis.call('EXISTS', batch) == 0 then
  if redis.call('EXISTS', pending) == 0 then return false end
  -- Numbers follow the clock, so that a replica which missed the latest one does not use it again.
  local time = redis.call('TIME')
  local number = math.max((tonumber(redis.call('HGET', source, 'number')) or 0) + 1, time[1] * 1e6 + time[2])
  redis.call('HSET', source, 'number', string.format('%d', number))
  redis.call('RENAME', pending, batch)
end
redis.call('HSETNX', source, 'name', ARGV[1])
redis.call('HSETNX', source, 'number', 1)
return {redis.call('HGET', source, 'name'), redis.call('HGET', source, 'number'), redis.call('HGETALL', batch)}
