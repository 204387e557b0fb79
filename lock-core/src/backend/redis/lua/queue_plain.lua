-- Adapts the plain lock to queue.lua. Requires plain_acquire.lua.

function operations.release(key)
  if call('hdel', key, owner) == 0 then return add_reply('not_held') end
  persist_foreign_hash(key)
  publish(get_channel(LOCK_CHANNEL, key), WAKE_ONE)
end

local kind = {
  channel_prefix = LOCK_CHANNEL, member_number = '0', acquire = operations.acquire, cancel = operations.release,
}

function kind.count_keys() return 1 end
