-- The start of every script. A script is this file, the operations of one lock kind, and dispatch.lua.
--
-- One call applies one operation to a batch of entries:
--   KEYS  KEYS_PER_ENTRY keys for each entry, the lock's own key first
--   ARGV  the operation, KEYS_PER_ENTRY, and '1' with sharded channels; then, for each run of entries with equal
--         arguments: the entry count, the owner, the TTL in ms, the hash tag's prefix and the option
-- An operation is called with the lock's key and the option, which it names. Every operation is idempotent.
--
-- The reply is a flat list of triples (entry index, code, value). An entry without one succeeded, and
-- of two for one entry the later counts.
--   busy        the ms after which the lock may be free without a message, or -1
--   queued      see queue.lua
--   not_held    0
--   already_done  the remaining ms of the success marker, or -1
--   token       the fencing token
--   released    the subscriber count, or -1 if the user may not publish
--   served      see queue.lua
--   status      see inspect.lua
--   leader      see election.lua
--   records     see records.lua
--   wrong_type  a description of the key's value
--   error       the message of an error that a command raised

local call, try_call = redis.call, redis.pcall
local KEYS_PER_ENTRY, IS_CLUSTER = tonumber(ARGV[2]), ARGV[3] == '1'
local operations, replies = {}, {}

-- The option's value if there is none.
local NONE = '0'
-- Redisson's messages.
local WAKE_ONE, WAKE_ALL = '0', '1'
local LOCK_CHANNEL = 'redisson_lock__channel:'
-- What PTTL returns for a key that does not exist.
local TTL_MISSING_KEY = -2
local MIN_MARKED_RETENTION_MS = 1000

-- The current entry, which dispatch.lua assigns. Its keys start at KEYS[key_index].
local key_index = 1 - KEYS_PER_ENTRY
local owner, ttl, tag_prefix, tag_suffix

local function add_reply(code, value)
  local length = #replies
  replies[length + 1] = (key_index - 1) / KEYS_PER_ENTRY
  replies[length + 2] = code
  replies[length + 3] = value or 0
end

-- Redis 7.2.0 to 7.2.4 pass a multiple of 10^8 to a command in scientific notation, which it rejects.
local function format_integer(number)
  return string.format('%.0f', number)
end

local function is_owner_field(field)
  return string.find(field, '^%x+%-%x+%-%x+%-%x+%-%x+[@:]') and
    (string.find(field, ':%-?%d+$') or string.find(field, ':%-?%d+:write$'))
end

-- A native owner is one of this library. It has '@' after the 36 bytes of its UUID, where Redisson's has ':'.
local function is_native_owner(field)
  return string.sub(field, 37, 37) == '@'
end

-- Like `call`, but returns nil if the server lacks the command, as Redis 6.0 lacks COPY and HRANDFIELD.
local function call_if_supported(...)
  local reply = try_call(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not string.find(reply.err, '[Uu]nknown') then error(reply) end
end

-- Returns `count` distinct fields of a hash, or all if it has fewer. The time does not grow with the hash.
local function sample_fields(key, count)
  local fields = call_if_supported('hrandfield', key, count)
  if fields then return fields end
  local cursor, is_sampled = '0', {}
  fields = {}
  repeat
    local page = call('hscan', key, cursor, 'count', count)
    cursor = page[1]
    for index = 1, #page[2], 2 do
      local field = page[2][index]
      if not is_sampled[field] then fields[#fields + 1], is_sampled[field] = field, true end
      if #fields == tonumber(count) then return fields end
    end
  until cursor == '0'
  return fields
end

-- Two fields distinguish a lock from an application's hash of any size.
local function is_lock(key)
  if call('type', key).ok ~= 'hash' then return false end
  local has_owner = false
  for _, field in ipairs(sample_fields(key, '2')) do
    if is_owner_field(field) then has_owner = true elseif field ~= 'mode' then return false end
  end
  return has_owner
end

local function reply_busy_or_wrong_type(key)
  if is_lock(key) then return add_reply('busy', call('pttl', key)) end
  add_reply('wrong_type', 'a ' .. call('type', key).ok .. ' of other data')
end

-- Removes the TTL if the hash has outlived its holders, so that an application's fields do not expire.
local function persist_foreign_hash(key)
  -- While a cluster slot migrates, even EXISTS fails on a missing key.
  if try_call('exists', key) ~= 1 or is_lock(key) then return end
  -- Redisson's write lock ignores an existing plain lock and leaves a `mode` field in its hash.
  local mode = call('hget', key, 'mode')
  if (mode == 'read' or mode == 'write') and #sample_fields(key, '2') == 1 then
    return call('del', key)
  end
  call('persist', key)
end

local function get_channel(channel_prefix, key)
  return channel_prefix .. tag_prefix .. key .. tag_suffix
end

-- Exists while only `min_hold` keeps the hold of `holder`.
local function format_retention_key(key, holder)
  return 'redission_lock_retained:' .. tag_prefix .. key .. tag_suffix .. ':' .. #key .. ':' .. holder
end

-- Only `inspect` reads the marker, so its key is not declared and an error is ignored.
local function mark_retention(key)
  if tonumber(ttl) >= MIN_MARKED_RETENTION_MS then try_call('set', format_retention_key(key, owner), '1', 'px', ttl) end
end

-- While `defers_messages` is set, `publish` only stores its message.
local defers_messages, deferred_message = ARGV[1] == 'release_silently', nil

-- Returns the subscriber count, or -1 if the user may not publish. Redisson's cluster clients subscribe to
-- either sharded or classic channels.
local function publish(channel, message, is_immediate)
  if defers_messages and not is_immediate then
    deferred_message = message
    return 0
  end
  local subscriber_count = try_call('publish', channel, message)
  if type(subscriber_count) ~= 'number' then subscriber_count = -1 end
  if not IS_CLUSTER then return subscriber_count end
  local sharded_count = try_call('spublish', channel, message)
  return type(sharded_count) == 'number' and math.max(subscriber_count, sharded_count) or subscriber_count
end

-- Publishes, and replies `released` unless the channel has no subscriber.
local function publish_release(channel, message)
  local subscriber_count = publish(channel, message)
  if subscriber_count ~= 0 then add_reply('released', subscriber_count) end
end

-- Cached, so that the whole call sees one time.
local server_time_ms
local function get_server_time_ms()
  if not server_time_ms then
    local time = call('time')
    server_time_ms = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return server_time_ms
end
