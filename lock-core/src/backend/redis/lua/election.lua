-- The leader's record: a hash whose only field is the owner, with the value '<revision> <token> <value>'.
-- It counts only while that owner holds the lock.
-- Keys: the lock, and the record.
--   announce     stores `announcement` unless a later revision is stored, and publishes; may reply not_held
--   withdraw     removes the owner's record, and publishes
--   read_leader  replies leader { owner, announcement, remaining ms of the lock }, or nothing

local LEADER_CHANNEL = 'redisson_lock__leader:'

local function parse_revision(announcement)
  return tonumber(string.match(announcement, '^%d+'))
end

function operations.announce(key, announcement)
  local record_key = KEYS[key_index + 1]
  if try_call('hexists', key, owner) ~= 1 then return add_reply('not_held') end
  local stored = call('hget', record_key, owner)
  if stored and parse_revision(stored) > parse_revision(announcement) then announcement = stored end
  call('del', record_key)
  call('hset', record_key, owner, announcement)
  call('pexpire', record_key, ttl)
  publish(get_channel(LEADER_CHANNEL, key), WAKE_ALL)
end

function operations.withdraw(key)
  call('hdel', KEYS[key_index + 1], owner)
  publish(get_channel(LEADER_CHANNEL, key), WAKE_ALL)
end

function operations.read_leader(key)
  local record = call('hgetall', KEYS[key_index + 1])
  if record[1] and try_call('hexists', key, record[1]) == 1 then
    add_reply('leader', { record[1], record[2], call('pttl', key) })
  end
end
