-- The exclusive side of a read-write lock. Requires read_write.lua.
-- Keys: the hash and, for `acquire` and `release`, the intent key, which keeps new readers out.
--   acquire  returns true if granted; otherwise replies busy or wrong_type. If readers hold the lock, it
--            sets the intent key for `intent_ttl` unless that is NONE
--   renew    sets the TTL, and `hold_count` unless it is NONE; returns true, or replies not_held
--   verify   writes nothing; may reply not_held
--   retain   renews, and publishes WAKE_ALL so that waiters read the new TTL; replies released or not_held
--   release  publishes WAKE_ALL and replies released; without a hold, it removes the owner's intent key
--            and replies not_held

local function acquire_write(key, writer_intent_key, intent_ttl)
  local field = owner .. ':write'
  if call('exists', key) == 1 and try_call('hexists', key, field) ~= 1 then
    if not is_lock(key) or call('hget', key, 'mode') ~= 'read' then return reply_busy_or_wrong_type(key) end
    local reader_ttl = get_max_reader_ttl(key)
    if reader_ttl > 0 then
      if intent_ttl ~= NONE then call('set', writer_intent_key, owner, 'px', intent_ttl) end
      return add_reply('busy', reader_ttl)
    end
    clear_mode(key)
    if call('exists', key) == 1 then return reply_busy_or_wrong_type(key) end
  end
  call('hset', key, 'mode', 'write', field, '1')
  call('pexpire', key, ttl)
  call('del', writer_intent_key)
  return true
end

function operations.acquire(key, intent_ttl)
  return acquire_write(key, KEYS[key_index + 1], intent_ttl)
end

function operations.renew(key, hold_count)
  local field = owner .. ':write'
  if call('hexists', key, field) == 0 then return add_reply('not_held') end
  -- A server at `maxmemory` rejects HSET as a script's first write, so PEXPIRE comes first.
  call('pexpire', key, ttl)
  if hold_count ~= NONE then call('hset', key, field, hold_count) end
  return true
end

function operations.verify(key)
  if call('hexists', key, owner .. ':write') == 0 then add_reply('not_held') end
end

function operations.retain(key)
  if not operations.renew(key, NONE) then return end
  mark_retention(key)
  publish_release(get_channel(READ_WRITE_CHANNEL, key), WAKE_ALL)
end

local function release_write(key, writer_intent_key)
  local channel = get_channel(READ_WRITE_CHANNEL, key)
  if call('hdel', key, owner .. ':write') == 1 then
    clear_mode(key)
    return publish_release(channel, WAKE_ALL)
  end
  if call('get', writer_intent_key) == owner then
    call('del', writer_intent_key)
    publish(channel, WAKE_ALL)
  end
  add_reply('not_held')
end

function operations.release(key)
  release_write(key, KEYS[key_index + 1])
end
