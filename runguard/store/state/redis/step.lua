#!lua
-- The usual commit: one run and one line of the timeline. It does what commit.lua does, for less CPU.
-- KEYS: session, timeline. ARGV: expected version, version, head, the run's key, the run, the entry.
-- The two names in capitals are filled in when the script is read.
local session, timeline = KEYS[1], KEYS[2]
if (redis.pcall('HGET', session, 'v') or '') ~= ARGV[1] then return 0 end

redis.call('HSET', session, 'v', ARGV[2], 'h', ARGV[3], ARGV[4], ARGV[5])
redis.call('EXPIRE', session, 'IDLE_SECONDS')
local length = redis.pcall('RPUSH', timeline, ARGV[6])
if type(length) ~= 'number' then -- something else lies under its key
  redis.call('DEL', timeline)
  redis.call('RPUSH', timeline, ARGV[6])
elseif length > TIMELINE_ENTRIES then
  redis.call('LTRIM', timeline, '-TIMELINE_ENTRIES', '-1')
end
redis.call('EXPIRE', timeline, 'IDLE_SECONDS')
return 1
