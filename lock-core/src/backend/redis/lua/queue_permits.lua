-- Adapts the semaphore to queue.lua. Requires permits.lua.

local kind = {
  channel_prefix = SEMAPHORE_CHANNEL, member_number = '0', acquire = operations.acquire, cancel = operations.release,
}

function kind.count_keys() return 2 end
