-- Returns the ledger's state and its oldest entries. ARGV: how many, and an epoch for a ledger that must begin anew.
local function is(key, kind) return redis.call('TYPE', key).ok == kind end

local state = redis.pcall('HMGET', ledger, 'epoch', 'installed', 'filled')
local has_outbox = is(outbox, 'stream')
if not (state[1] and tonumber(state[2]) and has_outbox and is(hold_expiry, 'zset')) then
  redis.call('UNLINK', ledger, hold_expiry)
  redis.call('HSET', ledger, 'epoch', ARGV[2], 'installed', 0)
  redis.call('ZADD', hold_expiry, 'inf', '') -- so that it exists without holds
  if not has_outbox then
    redis.call('DEL', outbox)
    redis.call('XADD', outbox, 'MAXLEN', 0, '*', '', '')
  end
  state = {ARGV[2], '0', false}
end
return {state[1], state[2], state[3], redis.call('XRANGE', outbox, '-', '+', 'COUNT', ARGV[1])}
