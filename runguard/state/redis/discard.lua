-- Deletes the keys of a script that met a damaged value. The outbox stays, since nothing else has its entries.
for place, key in ipairs(KEYS) do
  if place ~= 3 then redis.call('UNLINK', key) end
end
