-- Adds a fencing token to the grant of the preceding file's `acquire`.
-- Keys: those of `acquire`, then the token counter.
--   acquire_fenced  replies token if granted, and otherwise as `acquire`
--
-- A token is at least the server's time in microseconds, so tokens increase even if the counter is lost.

function operations.acquire_fenced(key, option)
  if not operations.acquire(key, option) then return end
  local counter_key, time = KEYS[key_index + KEYS_PER_ENTRY - 1], call('time')
  -- Tokens stay strings, because Lua would format only 14 of their 16 digits.
  local time_micros = time[1] .. string.sub('00000' .. time[2], -6)
  if call('incr', counter_key) < tonumber(time_micros) then
    call('set', counter_key, time_micros)
    return add_reply('token', time_micros)
  end
  add_reply('token', call('get', counter_key))
end
