-- KEYS: session, timeline, event stream, pending spend, and perhaps an idempotency key's claim and receipt.
-- ARGV: expected version, seconds to live, timeline length, fresh (1 or 0), then the counts of
--       field-and-value items, dropped fields, entries, events, items of spend and items of run summaries, then those
--       lists, and perhaps the claim, the receipt and their seconds to live.
local session, timeline, stream, pending, claim, receipt = unpack(KEYS)
local last_field = 10 + ARGV[5]
local last_dropped = last_field + ARGV[6]
local last_entry = last_dropped + ARGV[7]
local last_event = last_entry + ARGV[8]
local last_spend = last_event + ARGV[9]
local last_summary = last_spend + ARGV[10]

if claim then
  local this_use = ARGV[last_summary + 1]
  local first_use = redis.pcall('SET', claim, this_use, 'NX', 'GET', 'EX', ARGV[last_summary + 3])
  local first_body = type(first_use) == 'string' and string.match(first_use, '^(%w+):%x+$')
  if first_body and first_body ~= string.match(this_use, '^%w+') then return -1 end
  local answer = redis.pcall('GET', receipt)
  if type(answer) == 'string' then return answer end
end
local version = redis.pcall('HGET', session, 'v')
if (version or '') ~= ARGV[1] then return 0 end

if ARGV[4] == '1' then redis.call('DEL', session, timeline) end
redis.call('HSET', session, unpack(ARGV, 11, last_field))
if last_dropped > last_field then redis.call('HDEL', session, unpack(ARGV, last_field + 1, last_dropped)) end
redis.call('EXPIRE', session, ARGV[2])

if last_entry > last_dropped then
  local length = redis.pcall('RPUSH', timeline, unpack(ARGV, last_dropped + 1, last_entry))
  if type(length) ~= 'number' then -- something else lies under its key
    redis.call('DEL', timeline)
    length = redis.call('RPUSH', timeline, unpack(ARGV, last_dropped + 1, last_entry))
  end
  if length > tonumber(ARGV[3]) then redis.call('LTRIM', timeline, -ARGV[3], -1) end
  redis.call('EXPIRE', timeline, ARGV[2])
end

if last_event > last_entry then
  local so_far = '[' .. table.concat(redis.call('LRANGE', timeline, 0, -1), ',') .. ']'
  if redis.call('TYPE', stream).ok ~= 'stream' then redis.call('DEL', stream) end
  for i = last_entry + 1, last_event do
    redis.call('XADD', stream, '*', 'event', ARGV[i], 'timeline', so_far)
  end
end

add_spend(pending, last_event + 1, last_spend)
if last_summary > last_spend and type(redis.pcall('HSET', pending, unpack(ARGV, last_spend + 1, last_summary))) ~= 'number' then
  redis.call('DEL', pending) -- something else lies under its key
end
if claim then redis.call('SET', receipt, ARGV[last_summary + 2], 'EX', ARGV[last_summary + 3]) end
return 1
