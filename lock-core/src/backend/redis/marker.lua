-- Updates and reads the recovery marker: '<instance id> <first seen> <fault or 0>', in server milliseconds.
-- KEYS  the marker
-- ARGV  the instance id; the marker's TTL; '1' to create the marker even without a fault; '1' if a missing
--       marker proves nothing unless the server accepts writes; and how many milliseconds ago the caller
--       knows that locks were lost, or ''
-- Returns how long ago the instance was first seen and, if there was one, the fault; {} without a marker.
-- Fails with the code REFUSED if the server temporarily refuses a write that matters.

local instance_id, ttl, fault_age = ARGV[1], ARGV[2], tonumber(ARGV[5])
local records_start, checks_writes = ARGV[3] == '1', ARGV[4] == '1'
local time = redis.call('time')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Returns an error reply for a temporary refusal. A denial by the ACL is not one.
local function store_marker(value, ...)
  local reply = redis.pcall('set', KEYS[1], value, 'px', ttl, ...)
  local failure = type(reply) == 'table' and reply.err or ''
  for _, code in ipairs({ 'NOREPLICAS', 'OOM', 'MISCONF' }) do
    if string.find(failure, code) then return redis.error_reply('REFUSED ' .. failure) end
  end
end

local stored = redis.call('get', KEYS[1]) or ''
local stored_id, first_seen, fault = string.match(stored, '^(%S+) (%d+) (%d+)$')
if stored_id ~= instance_id then
  -- With XX, the write creates no key and changes no value.
  if not (records_start or fault_age) then return checks_writes and store_marker(stored, 'xx') or {} end
  first_seen, fault = now, 0
end
-- The server's clock may have been set back.
first_seen = math.min(first_seen, now)
fault = math.min(math.max(fault, fault_age and now - fault_age or 0), now)

local marker = string.format('%s %.0f %.0f', instance_id, first_seen, fault)
local refusal = store_marker(marker)
if refusal and marker ~= stored then return refusal end
return { now - first_seen, fault > 0 and now - fault or nil }
