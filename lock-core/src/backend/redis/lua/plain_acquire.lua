-- Acquires a plain lock: a hash with one field, the owner, whose value is the hold count.
-- Keys: the hash.
--   acquire  returns true if granted; otherwise replies busy or wrong_type

-- A lock created earlier in this batch. COPY duplicates it, with its TTL, in one command.
local template_key, template_owner, template_ttl

function operations.acquire(key)
  -- COPY fails on equal keys, and a repeated acquire may change the template's TTL.
  if key == template_key then template_owner = nil end
  if owner == template_owner and ttl == template_ttl and call_if_supported('copy', template_key, key) == 1 then
    return true
  end
  if call('exists', key) == 0 then
    call('hset', key, owner, '1')
    call('pexpire', key, ttl)
    template_key, template_owner, template_ttl = key, owner, ttl
    return true
  end
  if try_call('hexists', key, owner) ~= 1 then return reply_busy_or_wrong_type(key) end
  -- A repeated acquire adds no hold. It still writes, so that WAIT has something to confirm.
  call('pexpire', key, ttl)
  return true
end
