-- Releases a plain lock. Redis deletes the hash with its last field.
-- Keys: the hash.
--   release  publishes WAKE_ONE; replies released or not_held

local was_not_held = {}

function operations.release(key)
  if call('hdel', key, owner) == 0 then
    was_not_held[key_index] = true
    return add_reply('not_held')
  end
  publish_release(get_channel(LOCK_CHANNEL, key), WAKE_ONE)
end

-- One EXISTS shows whether any hash of the batch outlived its owner's field.
function operations.finish_batch()
  if call('exists', unpack(KEYS)) == 0 then return end
  for index, key in ipairs(KEYS) do
    if not was_not_held[index] and call('type', key).ok == 'hash' then persist_foreign_hash(key) end
  end
end
