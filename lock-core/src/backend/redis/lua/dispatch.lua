-- The end of every script: applies the operation to each entry, and then calls `finish_batch` if
-- the script defines it.

operations.release_silently = operations.release

-- Releases another client's hold, which `min_hold` may be keeping.
function operations.force_release(key, option)
  operations.release(key, option)
  try_call('del', format_retention_key(key, owner))
end

local operation = operations[ARGV[1]]
local last_key_index = #KEYS - KEYS_PER_ENTRY + 1
local run_index, remaining_in_run = 4, 0
local option

local function run_remaining_entries()
  local keys = KEYS
  while key_index < last_key_index do
    if remaining_in_run == 0 then
      remaining_in_run = tonumber(ARGV[run_index])
      owner, ttl, tag_prefix, option = unpack(ARGV, run_index + 1, run_index + 4)
      tag_suffix = tag_prefix == '{' and '}' or ''
      run_index = run_index + 5
    end
    key_index = key_index + KEYS_PER_ENTRY
    remaining_in_run = remaining_in_run - 1
    operation(keys[key_index], option)
  end
end

-- An error ends only the entry that raised it.
repeat
  local is_finished, failure = pcall(run_remaining_entries)
  if not is_finished then add_reply('error', type(failure) == 'table' and failure.err or failure) end
until is_finished

if operations.finish_batch then pcall(operations.finish_batch) end

-- These run on the connection that tracks held keys. A write ends a key's tracking, and a read restarts it.
if operation == operations.renew or operation == operations.retain or operation == operations.downgrade then
  -- While a cluster slot migrates, EXISTS fails if one of its keys is missing.
  if type(try_call('exists', unpack(KEYS))) ~= 'number' then
    for _, key in ipairs(KEYS) do try_call('exists', key) end
  end
end
return replies
