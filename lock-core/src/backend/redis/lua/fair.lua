-- A fair lock: a plain lock behind Redisson's queue, in which each waiter has a channel of its own.
-- Requires renew.lua for `retain`.
-- Keys: the hash, the queue, Redisson's deadlines, and the heartbeat deadlines of native waiters.
--   acquire  returns true if granted; otherwise replies busy or wrong_type, and queues the owner for
--            `waiter_ttl` unless that is NONE
--   release  removes the hold, or else the queue entry and replies not_held; wakes the first waiter
--   retain   renews, and wakes the waiters so that they read the new TTL; replies released or not_held
--
-- A native waiter has two deadlines, because Redisson lowers every deadline in its set by up to five
-- minutes whenever one of its waiters leaves. The score in that set only keeps Redisson from removing
-- the waiter. The heartbeat deadline decides whether it is live.

local queue, redisson_deadlines, heartbeat_deadlines

local function load_queue_keys()
  queue, redisson_deadlines, heartbeat_deadlines = unpack(KEYS, key_index + 1, key_index + 3)
end

local function remove_waiter(waiter)
  call('lrem', queue, '1', waiter)
  call('zrem', redisson_deadlines, waiter)
  -- Redisson's waiters do not renew the TTL, so it is removed with the last native waiter.
  if call('zrem', heartbeat_deadlines, waiter) == 1 and call('exists', heartbeat_deadlines) == 0 then
    call('persist', queue)
    call('persist', redisson_deadlines)
  end
end

-- One script call removes at most this many expired waiters, which takes about 1 ms.
local remaining_removal_count = 128

-- Removes expired waiters from the front. Returns the first other one and its remaining ms, or nil.
-- At the limit it returns an expired waiter with 0 ms, so that the caller retries at once.
local function get_first_live_waiter(now)
  while true do
    local waiter = call('lindex', queue, '0')
    if not waiter then return end
    local deadlines = is_native_owner(waiter) and heartbeat_deadlines or redisson_deadlines
    local remaining_ms = (call('zscore', deadlines, waiter) or 0) - now
    if remaining_ms > 0 or remaining_removal_count == 0 then return waiter, math.max(remaining_ms, 0) end
    remaining_removal_count = remaining_removal_count - 1
    remove_waiter(waiter)
  end
end

local function wake_waiter(key, waiter)
  if waiter then publish(get_channel(LOCK_CHANNEL, key) .. ':' .. waiter, WAKE_ONE) end
end

-- Returns the highest score in Redisson's set, and its waiter.
local function get_max_deadline()
  local entry = call('zrevrange', redisson_deadlines, '0', '0', 'withscores')
  return tonumber(entry[2]), entry[1]
end

-- Appends the owner to the queue, or extends its deadlines.
local function upsert_waiter(now, waiter_ttl, previous_deadline, is_first)
  local deadline = now + waiter_ttl
  local score = deadline
  local previous_score = call('zscore', redisson_deadlines, owner)
  call('zadd', heartbeat_deadlines, deadline, owner)
  if not previous_score then call('rpush', queue, owner) end
  local may_follow_redisson = not is_first and
    call('zcard', redisson_deadlines) + (previous_score and 0 or 1) > call('zcard', heartbeat_deadlines)
  -- Behind Redisson's waiters, the score starts above theirs and then advances with the deadline.
  if may_follow_redisson and previous_score then
    score = math.max(score, previous_score + deadline - (previous_deadline or deadline))
  elseif may_follow_redisson then
    local max_deadline, waiter = get_max_deadline()
    score = math.max(score, max_deadline + (is_native_owner(waiter) and 0 or waiter_ttl))
  end
  call('zadd', redisson_deadlines, score, owner)
  local expiry = format_integer(get_max_deadline())
  for offset = 1, 3 do call('pexpireat', KEYS[key_index + offset], expiry) end
end

function operations.acquire(key, waiter_ttl)
  load_queue_keys()
  if call('exists', key, queue, heartbeat_deadlines) > 0 then
    local is_held = call('exists', key) == 1
    if is_held and try_call('hexists', key, owner) == 1 then
      call('pexpire', key, ttl)
      return true
    end
    if is_held and not is_lock(key) then return reply_busy_or_wrong_type(key) end

    local now = get_server_time_ms()
    local previous_deadline = call('zscore', heartbeat_deadlines, owner)
    -- Redisson removes waiters only from the front, so a live one that it removed returns there.
    if previous_deadline and call('zadd', redisson_deadlines, 'nx', previous_deadline, owner) == 1 then
      call('lpush', queue, owner)
    end
    local first_waiter, remaining_ms = get_first_live_waiter(now)
    local is_first = not first_waiter or first_waiter == owner
    if is_held or not is_first then
      if waiter_ttl ~= NONE then upsert_waiter(now, waiter_ttl, previous_deadline, is_first) end
      if is_held then return add_reply('busy', call('pttl', key)) end
      wake_waiter(key, first_waiter)
      return add_reply('busy', remaining_ms)
    end
    if first_waiter then remove_waiter(owner) end
  end
  call('hset', key, owner, '1')
  call('pexpire', key, ttl)
  return true
end

function operations.release(key)
  load_queue_keys()
  if call('hdel', key, owner) == 1 then
    -- For plain waiters on the same name.
    publish(get_channel(LOCK_CHANNEL, key), WAKE_ONE)
    if call('exists', key, queue) == 0 then return end
    persist_foreign_hash(key)
  else
    remove_waiter(owner)
    add_reply('not_held')
  end
  if call('exists', key) == 0 then wake_waiter(key, get_first_live_waiter(get_server_time_ms())) end
end

function operations.retain(key)
  if not operations.renew(key, NONE) then return end
  mark_retention(key)
  load_queue_keys()
  publish_release(get_channel(LOCK_CHANNEL, key), WAKE_ALL)
  wake_waiter(key, get_first_live_waiter(get_server_time_ms()))
end
