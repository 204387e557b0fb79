-- Describes a lock of any kind, and writes nothing.
-- Keys: the lock, and the set of held permits in case it is a semaphore.
--   inspect  replies wrong_type, or nothing if the lock is free, or
--            status { mode, remaining ms, { field, hold count, ... }, retained fields, queued owners }
--
-- The retention markers and the queues are optional, so their keys are not declared, and errors are ignored.

local CLIENT_QUEUE_PREFIXES = { 'redission_lock_clients:', 'redission_permits_clients:', 'redission_rwlock_clients:' }
-- It has the same members as the fair queue, and needs no LRANGE.
local FAIR_DEADLINES_PREFIX = 'redisson_lock_timeout:'
local MAX_QUEUE_INDEX = '999'

local function list_queued_owners(key)
  local tagged_key = tag_prefix .. key .. tag_suffix
  local queue_keys = { FAIR_DEADLINES_PREFIX .. tagged_key }
  for _, prefix in ipairs(CLIENT_QUEUE_PREFIXES) do
    queue_keys[#queue_keys + 1] = prefix .. tagged_key .. ':' .. #key
  end
  local queued_owners = {}
  for _, queue_key in ipairs(queue_keys) do
    -- An error is a table without elements.
    for _, queued_owner in ipairs(try_call('zrange', queue_key, '0', MAX_QUEUE_INDEX)) do
      queued_owners[#queued_owners + 1] = queued_owner
    end
  end
  return queued_owners
end

local function reply_status(key, mode, remaining_ms, holders)
  local retained_fields = {}
  for index = 1, #holders, 2 do
    local holder = string.gsub(holders[index], ':write$', '')
    if mode ~= 'read' and try_call('exists', format_retention_key(key, holder)) == 1 then
      retained_fields[#retained_fields + 1] = holders[index]
    end
  end
  add_reply('status', { mode, remaining_ms, holders, retained_fields, list_queued_owners(key) })
end

local function inspect_hash(key)
  local mode, holders = 'exclusive', {}
  local fields = call('hgetall', key)
  for index = 1, #fields, 2 do
    if fields[index] == 'mode' then
      mode = fields[index + 1]
    elseif is_owner_field(fields[index]) and string.find(fields[index + 1], '^%d+$') then
      holders[#holders + 1] = fields[index]
      holders[#holders + 1] = fields[index + 1]
    end
  end
  -- A leader's record has an owner as its field too.
  if #holders == 0 then return add_reply('wrong_type', 'a hash of other data') end
  reply_status(key, mode, call('pttl', key), holders)
end

local function inspect_semaphore(key, permits_key)
  local now = get_server_time_ms()
  local permits = call('zrangebyscore', permits_key, now + 1, '+inf', 'withscores')
  if #permits == 0 then return end
  local remaining_ms = permits[#permits] - now
  -- A permit has no hold count, so 1 replaces its deadline.
  for index = 2, #permits, 2 do permits[index] = 1 end
  reply_status(key, 'permits', remaining_ms, permits)
end

function operations.inspect(key)
  if is_lock(key) then return inspect_hash(key) end
  local key_type = call('type', key).ok
  if key_type == 'string' and string.find(call('get', key), '^%-?%d+$') then
    return inspect_semaphore(key, KEYS[key_index + 1])
  end
  if key_type ~= 'none' then reply_busy_or_wrong_type(key) end
end
