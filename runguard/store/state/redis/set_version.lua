-- KEYS: the session. ARGV: the run to load, the new version, a turn that it may replace, and how a turn begins.
local version = redis.call('HGET', KEYS[1], 'v')
if version and (version == ARGV[3] or string.sub(version, 1, #ARGV[4]) ~= ARGV[4]) then
  redis.call('HSET', KEYS[1], 'v', ARGV[2])
end
return redis.call('HMGET', KEYS[1], 'v', 'h', ARGV[1])
