-- Adds ARGV[first] to ARGV[last] to a shard's pending spend. They come in fives: a row's label, its whole dollars,
-- its twelve decimals, and its input and output tokens. Lua has only floats, so the dollars are summed in two parts.
local function add_spend(pending, first, last)
  for at = first, last, 5 do
    local stored = redis.pcall('HGET', pending, ARGV[at])
    if type(stored) == 'table' then redis.call('DEL', pending) end -- something else lies under its key
    local whole, decimals, input, output
    if type(stored) == 'string' then whole, decimals, input, output = string.match(stored, '^(%-?%d+) (%d+) (%d+) (%d+)$') end
    decimals = (decimals or 0) + ARGV[at + 2]
    local carry = decimals >= 1e12 and 1 or 0
    redis.call('HSET', pending, ARGV[at], string.format('%d %d %d %d', (whole or 0) + ARGV[at + 1] + carry,
      decimals - carry * 1e12, (input or 0) + ARGV[at + 3], (output or 0) + ARGV[at + 4]))
  end
end
