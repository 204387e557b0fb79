-- Completes a release by HDEL, after which the key still existed.
-- Keys: the hash.

function operations.persist(key)
  if call('type', key).ok == 'hash' then persist_foreign_hash(key) end
end
