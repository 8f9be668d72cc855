-- KEYS: an idempotency key's claim and receipt. ARGV: this use of the key, its answer, and their seconds to live.
-- Returns 0 if the same request has been given another answer.
local first_use = redis.pcall('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'EX', ARGV[3])
local first_body = type(first_use) == 'string' and string.match(first_use, '^(%w+):%x+$')
if first_body and first_body ~= string.match(ARGV[1], '^%w+') then return 1 end
local answer = redis.pcall('SET', KEYS[2], ARGV[2], 'NX', 'GET', 'EX', ARGV[3])
return (type(answer) ~= 'string' or answer == ARGV[2]) and 1 or 0
