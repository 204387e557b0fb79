-- Helpers for both sides of a read-write lock: a hash with a `mode` field and a field for each holder.
-- Each reader also has a reader key, which expires with its lease.

local READ_WRITE_CHANNEL = 'redisson_rwlock:'
-- The number of hash fields, `mode` included, that a command normally examines.
local SAMPLE_SIZE = '4'

local function format_reader_key(key, reader)
  return tag_prefix .. key .. tag_suffix .. ':' .. reader .. ':rwlock_timeout:1'
end

-- Returns the PTTL of the key of `reader`, or a value that is not a number if it cannot be read.
local function get_reader_ttl(key, reader)
  local reader_key = format_reader_key(key, reader)
  local remaining_ms = try_call('pttl', reader_key)
  -- While a slot migrates, the key may be on the other node. A command on both keys then fails.
  if remaining_ms == TTL_MISSING_KEY and IS_CLUSTER and type(try_call('exists', key, reader_key)) ~= 'number' then
    return nil
  end
  return remaining_ms
end

-- Removes the expired readers among `fields`. Returns the highest TTL of the others, or 0.
-- Some Redisson versions do not renew the reader key, so their readers have the TTL of the hash.
local function remove_expired_readers(key, fields)
  local max_ttl = 0
  for _, field in ipairs(fields) do
    if is_owner_field(field) then
      local remaining_ms = is_native_owner(field) and get_reader_ttl(key, field)
      if type(remaining_ms) ~= 'number' then remaining_ms = call('pttl', key) end
      if remaining_ms == TTL_MISSING_KEY then
        call('hdel', key, field)
      else
        max_ttl = math.max(max_ttl, remaining_ms, 1)
      end
    end
  end
  return max_ttl
end

-- Returns an upper bound of the readers' TTLs, or 0 if no reader is live.
local function get_max_reader_ttl(key)
  local sample = sample_fields(key, SAMPLE_SIZE)
  local max_ttl = remove_expired_readers(key, sample)
  if #sample < tonumber(SAMPLE_SIZE) then return max_ttl end
  if max_ttl > 0 then return math.max(max_ttl, call('pttl', key)) end
  return remove_expired_readers(key, call('hkeys', key))
end

-- Called when the last holder has left. It deletes the hash, unless that has an application's fields.
local function clear_mode(key)
  call('hdel', key, 'mode')
  persist_foreign_hash(key)
end
