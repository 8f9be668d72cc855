-- Trims what the database has applied, and installs its rows. Returns the revision that Redis has afterwards.
-- KEYS: the ledger's three, then a key for each charge's id and two for each dropped record, in the rows' order.
-- ARGV: the plan, the revisions (that the rows follow, that they reach, and the database's), then names and rows.
local epoch, now, first_kept, applied = unpack(cmsgpack.unpack(ARGV[1]))
local since, reached, latest = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local state = redis.call('HMGET', ledger, 'epoch', 'installed', 'trimmed')
if state[1] ~= epoch then return '0' end

if first_kept ~= '' then redis.call('XTRIM', outbox, 'MINID', first_kept) end
-- Another server may have trimmed entries that these rows do not count yet.
if latest < tonumber(state[3] or 0) then return state[2] end
redis.call('HSET', ledger, 'trimmed', ARGV[4])
if since > tonumber(state[2]) or reached < tonumber(state[2]) then return state[2] end

local given = {}
for i = 5, #ARGV, 2 do given[ARGV[i]] = cmsgpack.unpack(ARGV[i + 1]) end

-- Redis is ahead of the database by the entries that are left.
for _, entry in ipairs(#ARGV > 4 and redis.call('XRANGE', outbox, '-', '+') or {}) do
  local stream, number = entry[2][2], tonumber(entry[2][4])
  if number > (applied[stream] or 0) then
    local at, cleared, _, _, additions, releases, holds, marks, _, spreads, lifetimes =
      unpack(cmsgpack.unpack(entry[2][6]))
    for _, counter in ipairs(cleared) do
      given['c:' .. counter] = nil
      for name, row in pairs(given) do
        if row and string.sub(name, 1, 1) == 'h' then leave_scope(row, counter) end
      end
    end
    for _, added in ipairs(additions) do
      local name = 'c:' .. added[5]
      given[name] = given[name] and plus(live(given[name], at) or EMPTY, unpack(added))
    end
    for _, spread in ipairs(spreads or {}) do
      local counters, expiries = counters_of(spread)
      for i, name in ipairs(counters) do
        given[name] = given[name] and plus(live(given[name], at) or EMPTY, expiries[i], spread[1], spread[2], 0)
      end
    end
    for counter, expires in pairs(lifetimes or {}) do
      local name = 'c:' .. counter
      if live(given[name], at) then given[name] = expiring(given[name], expires) end
    end
    for _, id in ipairs(releases) do given['h:' .. id] = nil end
    for _, hold in ipairs(holds) do given['h:' .. hold[5]] = nil end
    for key, mark in pairs(marks) do
      if given['m:' .. key] and given['m:' .. key][1] < mark[1] then given['m:' .. key] = nil end
    end
  end
end

local next_key = 4
for i = 5, #ARGV, 2 do
  local name = ARGV[i]
  local kind, row = string.sub(name, 1, 1), given[name]
  if kind == 'o' then
    if row[1] > now then
      redis.call('SET', KEYS[next_key], 1, 'EX', math.ceil(row[1] - now))
    else
      redis.call('DEL', KEYS[next_key])
    end
    next_key = next_key + 1
  elseif kind == 'd' then
    if (get(name) or EMPTY)[1] < row[1] then
      redis.call('DEL', KEYS[next_key], KEYS[next_key + 1])
      put(name, row)
    end
    next_key = next_key + 2
  elseif row and kind == 'h' then
    release(row[5])
    if #row[4] > 0 then take(row) end
  elseif row then
    put(name, row)
  end
end
flush()
redis.call('HSET', ledger, 'installed', ARGV[3])
if reached == latest then redis.call('HSET', ledger, 'filled', 1) end
return ARGV[3]
