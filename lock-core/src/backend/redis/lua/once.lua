-- Adds the success marker of `once` to the `acquire` and `release` of the preceding files.
-- Keys: those of the operation, with the marker last, or before the token counter of `acquire_fenced`.
--   acquire   replies already_done if the marker exists, and otherwise as the wrapped `acquire`
--   complete  releases, replies as `release`, and sets the marker for at least the TTL
--
-- The marker's value is the owner whose hold `complete` released, or NONE if that hold had been lost.

local marker_offset = KEYS_PER_ENTRY - (ARGV[1] == 'acquire_fenced' and 2 or 1)
local acquire_lock = operations.acquire

function operations.acquire(key, option)
  local remaining_ms = call('pttl', KEYS[key_index + marker_offset])
  if remaining_ms ~= TTL_MISSING_KEY then return add_reply('already_done', remaining_ms) end
  return acquire_lock(key, option)
end

function operations.complete(key, option)
  local marker_key = KEYS[key_index + marker_offset]
  local recorded_owner = call('get', marker_key)
  local marker_ttl = recorded_owner and math.max(ttl, call('pttl', marker_key)) or ttl
  if recorded_owner ~= owner then
    local reply_length = #replies
    -- A server at `maxmemory` rejects SET as a script's first write, so the release comes first.
    operations.release(key, option)
    if replies[reply_length + 2] ~= 'not_held' then recorded_owner = owner end
  end
  -- A repeated call still writes, so that WAIT has something to confirm.
  call('set', marker_key, recorded_owner or NONE, 'px', format_integer(marker_ttl))
end
