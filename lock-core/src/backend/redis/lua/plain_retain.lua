-- Leaves a plain lock to expire when `min_hold` has passed. Requires renew.lua.
-- Keys: the hash.
--   retain  renews, and publishes WAKE_ALL so that waiters read the new TTL; replies released or not_held

function operations.retain(key)
  if not operations.renew(key, NONE) then return end
  mark_retention(key)
  publish_release(get_channel(LOCK_CHANNEL, key), WAKE_ALL)
end
