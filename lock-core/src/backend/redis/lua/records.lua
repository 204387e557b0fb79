-- The holder and waiter records of long calls: a hash with one field for each client, whose value is
-- '<time of the write> <deadline> <update>'. An update starts with its revision.
-- Keys: the lock, which is not accessed, and the hash.
--   write_records  stores `update` unless a later revision is stored; a TTL of 0 removes the field
--   read_records   replies records { age in ms, update, age in ms, ... }

-- Returns the time of the write, the deadline, the update and its revision.
local function parse_value(value)
  local written_at, deadline, update, revision = string.match(value, '^(%d+) (%d+) ((%d+).*)$')
  return tonumber(written_at), tonumber(deadline) or 0, update, tonumber(revision) or 0
end

local function remove_expired_fields(records_key, now)
  local fields = call('hgetall', records_key)
  for index = 1, #fields, 2 do
    local _, deadline = parse_value(fields[index + 1])
    if deadline <= now then call('hdel', records_key, fields[index]) end
  end
end

function operations.write_records(_, update)
  local records_key, now = KEYS[key_index + 1], get_server_time_ms()
  local stored = call('hget', records_key, owner)
  if stored and select(4, parse_value(stored)) > tonumber(string.match(update, '^%d+')) then return end
  if ttl == '0' then return call('hdel', records_key, owner) end
  -- Otherwise the fields of crashed clients would accumulate while others keep the hash alive.
  if not stored then remove_expired_fields(records_key, now) end
  call('hset', records_key, owner, string.format('%.0f %.0f ', now, now + ttl) .. update)
  if call('pttl', records_key) < tonumber(ttl) then call('pexpire', records_key, ttl) end
end

function operations.read_records()
  local fields, now, updates = call('hgetall', KEYS[key_index + 1]), get_server_time_ms(), {}
  for index = 2, #fields, 2 do
    local written_at, deadline, update = parse_value(fields[index])
    if deadline > now then
      updates[#updates + 1] = math.max(now - written_at, 0)
      updates[#updates + 1] = update
    end
  end
  add_reply('records', updates)
end
