-- Redisson's expirable semaphore.
-- Keys: the number of available permits, and the set of held permits, scored by deadline.
-- The option of every operation is `limit`: the number of permits, or '0' to accept any.
--   acquire  replies busy or wrong_type unless granted
--   renew    moves the permit's deadline; returns true, or replies not_held
--   verify   writes nothing; may reply not_held
--   retain   renews, and publishes WAKE_ALL so that waiters read the new TTL; replies released or not_held
--   release  publishes the number of available permits; replies released or not_held
--
-- A native semaphore, which this library created, has a TTL and is deleted with its last permit.
-- One without a TTL is Redisson's: it is never deleted, and its total is never changed.

local SEMAPHORE_CHANNEL = 'redisson_sc:'
-- The first eight permits are examined for Redisson's.
local SAMPLE_END_INDEX = '7'

-- While a cluster slot migrates, any command on a missing key fails. So the size of the set is
-- tracked here, and the set is not accessed once it is empty.
local permits_key, held_count

-- Returns the total number of permits and whether the semaphore is native, or nil if `key` is not a
-- semaphore that fits `limit`.
local function read_semaphore(key, limit)
  permits_key = KEYS[key_index + 1]
  held_count = call('zcard', permits_key)
  local available = call('get', key)
  if not available then
    -- Redisson's set has a counter, so one with other members is an application's.
    if held_count > 0 and not is_native_owner(call('zrange', permits_key, '0', '0')[1]) then return end
    return limit, true
  end
  if not string.find(available, '^%-?%d+$') then return end
  if call('pttl', key) >= 0 then
    if held_count > 0 then return math.max(available + held_count, limit), true end
  elseif limit == 0 or available + held_count == limit then
    return available + held_count, false
  end
end

local function remove_expired_permits(now)
  if held_count > 0 then held_count = held_count - call('zremrangebyscore', permits_key, '0', now) end
end

local function write_native_semaphore(key, available, expiry)
  -- Redis 6.0 has no PXAT.
  call('set', key, format_integer(available))
  call('pexpireat', key, expiry)
  call('pexpireat', permits_key, expiry)
end

local function update_available_permits(key, total, is_native)
  if not is_native then return call('set', key, format_integer(total - held_count)) end
  if held_count == 0 then return call('del', key) end

  -- Redisson does not renew the TTL, so a semaphore in which it holds a permit becomes Redisson's.
  local latest = call('zrevrange', permits_key, '0', '0', 'withscores')
  local is_shared = not is_native_owner(latest[1])
  for _, permit in ipairs(held_count > 1 and call('zrange', permits_key, '0', SAMPLE_END_INDEX) or {}) do
    is_shared = is_shared or not is_native_owner(permit)
  end
  if not is_shared then return write_native_semaphore(key, total - held_count, format_integer(latest[2])) end
  call('set', key, format_integer(total - held_count))
  call('persist', permits_key)
end

-- Cached as a string for each TTL, because Redis would format a number again for every command.
local deadlines_by_ttl = {}
local function get_lease_deadline()
  deadlines_by_ttl[ttl] = deadlines_by_ttl[ttl] or tostring(get_server_time_ms() + ttl)
  return deadlines_by_ttl[ttl]
end

local function get_earliest_deadline()
  return tonumber(call('zrange', permits_key, '0', '0', 'withscores')[2])
end

local function has_live_permit(key)
  local deadline = call('exists', key) == 1 and call('zscore', permits_key, owner)
  return deadline and tonumber(deadline) > get_server_time_ms()
end

function operations.acquire(key, limit)
  limit = tonumber(limit)
  local total, is_native = read_semaphore(key, limit)
  if not total then
    -- A native counter whose set was evicted expires with the last of those permits.
    local available, remaining_ms = tonumber(call('get', key)), call('pttl', key)
    if available and available >= 0 and available < limit and remaining_ms >= 0 then
      return add_reply('busy', remaining_ms)
    end
    if remaining_ms == TTL_MISSING_KEY then return add_reply('wrong_type', 'other data in a companion key') end
    return add_reply('wrong_type', 'a string that is not a semaphore of ' .. limit .. ' permits')
  end
  local now = get_server_time_ms()
  if held_count >= limit and not call('zscore', permits_key, owner) then
    local remaining_ms = get_earliest_deadline() - now
    if remaining_ms > 0 then return add_reply('busy', remaining_ms) end
  end
  local added_count = call('zadd', permits_key, get_lease_deadline(), owner)
  if held_count == 0 and is_native then return write_native_semaphore(key, total - 1, get_lease_deadline()) end
  held_count = held_count + added_count
  remove_expired_permits(now)
  -- Owners with a higher limit may still hold too many permits.
  if added_count == 1 and held_count > limit then
    held_count = held_count - call('zrem', permits_key, owner)
    add_reply('busy', get_earliest_deadline() - now)
  end
  update_available_permits(key, total, is_native)
end

function operations.renew(key, limit)
  local total, is_native = read_semaphore(key, tonumber(limit))
  if not (total and has_live_permit(key)) then return add_reply('not_held') end
  -- A server at `maxmemory` rejects ZADD as a script's first write, so the removal comes first.
  remove_expired_permits(get_server_time_ms())
  call('zadd', permits_key, get_lease_deadline(), owner)
  update_available_permits(key, total, is_native)
  return true
end

function operations.verify(key, limit)
  if not (read_semaphore(key, tonumber(limit)) and has_live_permit(key)) then add_reply('not_held') end
end

function operations.retain(key, limit)
  if not operations.renew(key, limit) then return end
  mark_retention(key)
  publish_release(get_channel(SEMAPHORE_CHANNEL, key), WAKE_ALL)
end

function operations.release(key, limit)
  local total, is_native = read_semaphore(key, tonumber(limit))
  local deadline = total and call('zscore', permits_key, owner)
  if not deadline then return add_reply('not_held') end
  local now = get_server_time_ms()
  held_count = held_count - call('zrem', permits_key, owner)
  remove_expired_permits(now)
  update_available_permits(key, total, is_native)
  publish_release(get_channel(SEMAPHORE_CHANNEL, key), math.max(total - held_count, 1))
  if tonumber(deadline) <= now then add_reply('not_held') end
end
