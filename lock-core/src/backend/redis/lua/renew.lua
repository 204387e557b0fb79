-- Renews or verifies a plain or fair lock. It never recreates one.
-- Keys: the hash.
--   renew   sets the TTL, and `hold_count` unless it is NONE; returns true, or replies not_held
--   verify  writes nothing; may reply not_held

function operations.renew(key, hold_count)
  local fields = call('hkeys', key)
  -- A second field is an application's data, or a Redisson read-write lock that ignored this one.
  if fields[1] ~= owner or fields[2] then
    if call('hdel', key, owner) == 1 then persist_foreign_hash(key) end
    return add_reply('not_held')
  end
  -- A server at `maxmemory` rejects HSET as a script's first write, so PEXPIRE comes first.
  call('pexpire', key, ttl)
  if hold_count ~= NONE then call('hset', key, owner, hold_count) end
  return true
end

function operations.verify(key)
  local fields = sample_fields(key, '2')
  if fields[1] ~= owner or fields[2] then add_reply('not_held') end
end
