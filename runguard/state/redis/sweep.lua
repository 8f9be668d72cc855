-- Deletes some of the ledger's expired rows, and returns the next cursor. ARGV: the time, and the cursor.
local now = tonumber(ARGV[1])
release_expired(now)
flush()
local cursor, found = unpack(redis.call('HSCAN', ledger, ARGV[2], 'MATCH', '[cmd]:*', 'COUNT', 1000))
for i = 1, #found, 2 do
  if not live(cmsgpack.unpack(found[i + 1]), now) then redis.call('HDEL', ledger, found[i]) end
end
return cursor
