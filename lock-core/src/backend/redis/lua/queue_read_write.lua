-- Adapts the read-write lock to queue.lua. Requires read.lua and write.lua, the caller's side last.
-- The intent key is the last key of either side. The option is NONE for a reader.

local kind = { channel_prefix = READ_WRITE_CHANNEL, member_number = '-1' }

function kind.count_keys(option) return option == NONE and 3 or 2 end

function kind.acquire(key, option, turn, queue)
  local intent_key = KEYS[queue.key_index - 1]
  -- The intent of a writer that is not first would keep out the readers ahead of it.
  if option ~= NONE then return acquire_write(key, intent_key, turn.is_first and turn.waiter_ttl or NONE) end
  local writer = turn.is_first and call('get', intent_key)
  local is_writer_behind = writer and call('zscore', queue.clients_key, queue.get_member(writer))
  acquire_read(key, format_reader_key(key, owner), intent_key, turn.was_reserved or is_writer_behind)
end

function kind.cancel(key, _, queue)
  if call('hexists', key, owner) == 1 then return release_read(key, format_reader_key(key, owner)) end
  release_write(key, KEYS[queue.key_index - 1])
end
