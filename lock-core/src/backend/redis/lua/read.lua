-- The shared side of a read-write lock. Requires read_write.lua.
-- Keys: the hash, the owner's reader key and, for `acquire`, the intent key of a waiting writer.
--   acquire    replies busy or wrong_type unless granted; ignores the intent unless `ignores_intent` is NONE
--   renew      sets the TTL, and `hold_count` unless it is NONE; may reply not_held
--   verify     writes nothing; may reply not_held
--   downgrade  turns the owner's write hold into a read hold and publishes WAKE_ALL, or else renews
--   release    publishes WAKE_ONE if it was the last reader; replies released or not_held

-- Never shortens the TTL, which another reader may need.
local function extend_hash(key)
  if call('pttl', key) < tonumber(ttl) then call('pexpire', key, ttl) end
end

local function add_reader(key, reader_key)
  call('set', reader_key, '1', 'px', ttl)
  call('hset', key, 'mode', 'read', owner, '1')
end

local function acquire_read(key, reader_key, writer_intent_key, ignores_intent)
  if call('exists', key, writer_intent_key) > 0 then
    if call('exists', key) == 1 and not (is_lock(key) and call('hget', key, 'mode') == 'read') then
      return reply_busy_or_wrong_type(key)
    end
    local intent_ttl = ignores_intent and TTL_MISSING_KEY or call('pttl', writer_intent_key)
    if intent_ttl >= 0 and call('hexists', key, owner) == 0 then return add_reply('busy', intent_ttl) end
  end
  add_reader(key, reader_key)
  extend_hash(key)
end

function operations.acquire(key, ignores_intent)
  acquire_read(key, KEYS[key_index + 1], KEYS[key_index + 2], ignores_intent ~= NONE)
end

function operations.renew(key, hold_count)
  if call('hexists', key, owner) == 0 or call('pexpire', KEYS[key_index + 1], ttl) == 0 then
    return add_reply('not_held')
  end
  if hold_count ~= NONE then call('hset', key, owner, hold_count) end
  extend_hash(key)
end

function operations.verify(key)
  if call('hexists', key, owner) == 0 or call('exists', KEYS[key_index + 1]) == 0 then add_reply('not_held') end
end

function operations.downgrade(key)
  if call('hdel', key, owner .. ':write') == 0 then return operations.renew(key, NONE) end
  add_reader(key, KEYS[key_index + 1])
  call('pexpire', key, ttl)
  publish(get_channel(READ_WRITE_CHANNEL, key), WAKE_ALL)
end

local function release_read(key, reader_key)
  call('del', reader_key)
  if call('hdel', key, owner) == 0 then return add_reply('not_held') end
  local channel = get_channel(READ_WRITE_CHANNEL, key)
  local reader_ttl = get_max_reader_ttl(key)
  if reader_ttl == 0 then
    clear_mode(key)
    return publish_release(channel, WAKE_ONE)
  end
  if reader_ttl < call('pttl', key) then call('pexpire', key, format_integer(reader_ttl)) end
  -- A waiting Redisson writer stores no intent key, but it subscribes.
  for _, subcommand in ipairs(IS_CLUSTER and { 'numsub', 'shardnumsub' } or { 'numsub' }) do
    local subscriber_count = try_call('pubsub', subcommand, channel)[2]
    if subscriber_count and subscriber_count > 0 then return add_reply('released', subscriber_count) end
  end
end

function operations.release(key)
  release_read(key, KEYS[key_index + 1])
end
