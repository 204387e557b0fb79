-- The client queue: gives a contended lock to its waiting clients in order of arrival.
--
-- It wraps the operations of the preceding files. When the lock can admit the first client, the queue
-- acquires it in that client's name with a short TTL. This reservation is an ordinary hold, so it keeps out
-- clients that ignore the queue, and it expires if its client is dead. The client's next acquire replaces it.
-- Only the kind's own `acquire` grants anything, so exclusion does not depend on this file.
--
-- Keys, after those of the kind: the clients in order, their entries, and the pause.
-- A client is its owner id with `kind.member_number`, which differs between kinds that store holders in the
-- same hash, so that neither takes the other's reservation for its own.
-- Its entry is '<deadline> <option> <claim timeout>'.
-- The option of each operation is a list of numbers, of which the first is the kind's option.
--   acquire  <waiter TTL> <claim timeout>: returns true if granted. If the lock is busy and the waiter TTL is
--            not NONE, it replies queued { ms as in busy, clients ahead, 1 if the entry is new }
--   release  <leaves the queue> <pause in ms> <pause is unconditional>: replies not_held, or
--   retain   served { queueing clients, foreign clients }, or released if the user may not publish
--
-- A foreign client subscribes to the lock's channel but not to the queue's. A pause leaves the lock to those.
-- Each change at the front is announced as '<reserved count> <ms until the lock may be free> <tag> ...', with
-- the tags of the clients that got a reservation, and then of the next ones that wait.
--
-- The preceding file defines `kind`, whose functions act for `owner`:
--   count_keys(option)                 returns the number of keys before the queue's
--   acquire(key, option, turn, queue)  replies unless granted
--   cancel(key, option, queue)         removes a reservation, or replies not_held

local QUEUE_CHANNEL_SUFFIX = ':redission_queue'
local TAG_LENGTH = 8
local MAX_SERVED_CLIENTS, MAX_ANNOUNCED_CLIENTS, MAX_INDEX = 64, 9, 32
-- Announced for a lock that has no TTL.
local DEFAULT_RETRY_MS = 1000

defers_messages = true

-- The state of the current entry's queue.
local queue

-- Returns the client of `owner_id`.
local function get_member(owner_id)
  return (string.gsub(owner_id, '%-?%d+$', kind.member_number))
end

local function load_queue(key, option)
  local index = key_index + kind.count_keys(option)
  queue = {
    key_index = index, clients_key = KEYS[index], entries_key = KEYS[index + 1], pause_key = KEYS[index + 2],
    channel = get_channel(kind.channel_prefix, key), get_member = get_member, client = get_member(owner),
    reserved_clients = {}, has_advanced = false, retry_ms = 0,
  }
  deferred_message = nil
end

-- Runs `operation` for another owner and TTL. Returns its reply's code and value instead of replying.
local function run_as(other_owner, other_ttl, operation, ...)
  local entry_owner, entry_ttl, entry_replies = owner, ttl, replies
  owner, ttl, replies = other_owner, other_ttl, {}
  -- The next entries need their owner back even after an error.
  local is_finished, failure = pcall(operation, ...)
  local code, value = replies[#replies - 1], replies[#replies]
  owner, ttl, replies = entry_owner, entry_ttl, entry_replies
  if not is_finished then error(failure, 0) end
  return code, value
end

-- Returns the numbers of queueing and of foreign subscribers, in all databases.
local function count_subscribers()
  local queueing_count, foreign_count = 0, 0
  for _, subcommand in ipairs(IS_CLUSTER and { 'numsub', 'shardnumsub' } or { 'numsub' }) do
    local counts = try_call('pubsub', subcommand, queue.channel, queue.channel .. QUEUE_CHANNEL_SUFFIX)
    if counts[4] then
      queueing_count = math.max(queueing_count, counts[4])
      foreign_count = math.max(foreign_count, counts[2] - counts[4])
    end
  end
  return queueing_count, foreign_count
end

-- Ends a conditional pause that no foreign client needs any more.
local function is_paused()
  local is_unconditional = call('get', queue.pause_key)
  if not is_unconditional then return false end
  if is_unconditional == NONE and select(2, count_subscribers()) == 0 then
    call('del', queue.pause_key)
    return false
  end
  queue.retry_ms = call('pttl', queue.pause_key)
  return true
end

local function remove_client(client)
  if call('zrem', queue.clients_key, client) == 1 then queue.has_advanced = true end
  call('hdel', queue.entries_key, client)
end

-- Appends the caller's client, or updates its entry. Returns its index, and 1 if it is new or else 0.
local function upsert_client(option, waiter_ttl, claim_timeout)
  local last_score = call('zrevrange', queue.clients_key, '0', '0', 'withscores')[2] or 0
  local added_count = call('zadd', queue.clients_key, 'nx', last_score + 1, queue.client)
  local entry = table.concat({ get_server_time_ms() + waiter_ttl, option, claim_timeout }, ' ')
  call('hset', queue.entries_key, queue.client, entry)
  for _, key in ipairs({ queue.clients_key, queue.entries_key }) do
    if call('pttl', key) < tonumber(waiter_ttl) then call('pexpire', key, waiter_ttl) end
  end
  for position, client in ipairs(call('zrange', queue.clients_key, '0', MAX_INDEX - 1)) do
    if client == queue.client then return position - 1, added_count end
  end
  return MAX_INDEX, added_count
end

-- Reserves the lock for each client that it admits, in order, and drops expired entries.
-- Returns true if that leaves no client ahead of `last_client`, which is not served.
local function serve_clients(key, last_client)
  for _ = 1, MAX_SERVED_CLIENTS do
    local client = call('zrange', queue.clients_key, '0', '0')[1]
    if not client or client == last_client then return true end
    local entry = call('hget', queue.entries_key, client) or ''
    local deadline, option, claim_timeout = string.match(entry, '(%d+) (%d+) (%d+)')
    local waiter_ttl = (deadline or 0) - get_server_time_ms()
    if waiter_ttl > 0 then
      local turn = { is_first = true, waiter_ttl = waiter_ttl }
      local code, value = run_as(client, claim_timeout, kind.acquire, key, option, turn, queue)
      if code then
        queue.retry_ms = code == 'busy' and value or -1
        return false
      end
      table.insert(queue.reserved_clients, client)
    end
    remove_client(client)
  end
  return false
end

local function announce_queue()
  if not queue.has_advanced then return end
  local words = { #queue.reserved_clients, queue.retry_ms < 0 and DEFAULT_RETRY_MS or queue.retry_ms }
  local waiting_clients = call('zrange', queue.clients_key, '0', MAX_ANNOUNCED_CLIENTS - 1)
  for _, clients in ipairs({ queue.reserved_clients, waiting_clients }) do
    for _, client in ipairs(clients) do table.insert(words, string.sub(client, 1, TAG_LENGTH)) end
  end
  if not words[3] then return end
  local channel, message = queue.channel .. QUEUE_CHANNEL_SUFFIX, table.concat(words, ' ')
  -- Some servers have only sharded channels.
  if type(try_call('publish', channel, message)) ~= 'number' and IS_CLUSTER then try_call('spublish', channel, message) end
end

local function cancel_reservation(key, option)
  return run_as(queue.client, ttl, kind.cancel, key, option, queue) ~= 'not_held'
end

function operations.acquire(key, arguments)
  local option, waiter_ttl, claim_timeout = string.match(arguments, '(%d+) (%d+) (%d+)')
  load_queue(key, option)
  local turn = { was_reserved = cancel_reservation(key, option), waiter_ttl = waiter_ttl }
  local is_queue_paused = is_paused()
  local code, value = 'busy', queue.retry_ms
  if turn.was_reserved or not is_queue_paused then
    turn.is_first = turn.was_reserved or serve_clients(key, queue.client)
    -- Whatever keeps a preceding client waiting refuses this one too, unless it holds the lock already.
    code, value = run_as(owner, ttl, kind.acquire, key, option, turn, queue)
  end

  if not code then remove_client(queue.client) end
  if code == 'busy' and turn.is_first then queue.retry_ms = value end
  if (turn.was_reserved or not code) and not is_queue_paused then serve_clients(key) end
  if code == 'busy' and waiter_ttl ~= NONE then
    code, value = 'queued', { value, upsert_client(option, waiter_ttl, claim_timeout) }
  end
  announce_queue()
  if not code then return true end
  add_reply(code, value)
end

-- Runs the kind's `release` or `retain`, and then serves the queue.
local function end_hold(operation, key, arguments, is_retention)
  local option, leaves_queue, pause_ms, is_unconditional = string.match(arguments, '(%d+) (%d) (%d+) (%d)')
  load_queue(key, option)
  local was_held = run_as(owner, ttl, operation, key, option) ~= 'not_held'
  if leaves_queue ~= NONE then
    cancel_reservation(key, option)
    remove_client(queue.client)
  end
  local message = deferred_message

  local queueing_count, foreign_count = count_subscribers()
  -- A client that may not subscribe is counted by its entry. The caller is counted too.
  local entry_count = call('zcard', queue.clients_key)
  if entry_count > 0 then queueing_count = math.max(queueing_count, entry_count + 1) end
  local starts_pause = was_held and pause_ms ~= NONE and (is_unconditional ~= NONE or foreign_count > 0)
  if starts_pause then call('set', queue.pause_key, is_unconditional, 'px', pause_ms, 'nx') end
  if starts_pause or (was_held and is_retention) then queue.has_advanced = true end
  if not is_paused() then serve_clients(key) end
  announce_queue()

  -- Other clients parse the message as a number. Its leading zero shows that the queue has been served.
  local needs_message = message and (foreign_count > 0 or #queue.reserved_clients == 0)
  local is_denied = needs_message and publish(queue.channel, '0' .. message, true) < 0
  if not was_held then return add_reply('not_held') end
  if is_denied then return add_reply('released', -1) end
  add_reply('served', { queueing_count, foreign_count })
end

local release_hold, retain_hold = operations.release, operations.retain

function operations.release(key, arguments)
  end_hold(release_hold, key, arguments, false)
end

function operations.retain(key, arguments)
  end_hold(retain_hold, key, arguments, true)
end
