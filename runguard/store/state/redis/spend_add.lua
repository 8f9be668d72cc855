-- KEYS: the pending spend, and the mark of this charge. ARGV: the seconds that the mark lives, then the rows.
if redis.call('SET', KEYS[2], 1, 'NX', 'EX', ARGV[1]) then add_spend(KEYS[1], 2, #ARGV) end
