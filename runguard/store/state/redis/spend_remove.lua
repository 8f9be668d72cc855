-- KEYS: the batch, and its source. ARGV: the number of the batch that was stored. A later one must stay.
if redis.call('HGET', KEYS[2], 'number') == ARGV[1] then redis.call('DEL', KEYS[1]) end
