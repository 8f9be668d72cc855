-- A script, because a full or read-only Redis refuses one and still answers PING. Returns the eviction policy.
local memory = redis.pcall('INFO', 'memory') -- which this user may not be allowed
return type(memory) == 'string' and string.match(memory, 'maxmemory_policy:([%w-]+)') or ''
