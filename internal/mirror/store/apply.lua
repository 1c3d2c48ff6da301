#!lua
-- Applies one call to one hash slot, if the slot is in the state that the caller expects.
-- The first line makes a server that is out of memory refuse the call whole, not half-way.
--
-- KEYS: the slot's hash, then the key of each step.
-- ARGV: the state expected, the next state, a letter for each step, the steps' arguments, and
-- then any names and values to set in the slot's hash beside its state.
-- Returns 1, or the slot's state if that is neither of the two.
local call, try, byte = redis.call, redis.pcall, string.byte
local keys, args = KEYS, ARGV

local state = call('HGET', keys[1], 'state') or ''
if state == args[2] then return 1 end
if state ~= args[1] then return state end

local plan, at = args[3], 4
for k = 2, #keys do
  local step, reply = byte(plan, k - 1), 0
  if step == 83 then -- S
    reply = try('HSET', keys[k], args[at], args[at + 1])
    at = at + 2
  elseif step == 82 then -- R
    call('RESTORE', keys[k], '0', args[at], 'REPLACE')
    at = at + 1
  elseif step == 68 then -- D
    reply = try('HDEL', keys[k], args[at])
    at = at + 1
  elseif step == 77 then -- M: the number of its arguments comes first
    local last = at + args[at]
    reply = try('HSET', keys[k], unpack(args, at + 1, last))
    at = last + 1
  elseif step == 85 then -- U
    call('UNLINK', keys[k])
  else -- N: the key takes the place of the one before it
    call('RENAME', keys[k], keys[k - 1])
  end
  if reply ~= 0 and reply ~= 1 and type(reply) == 'table' then
    if string.sub(reply.err, 1, 9) ~= 'WRONGTYPE' then return reply end
    -- Someone has overwritten a hash. Forgetting the slot has it rebuilt.
    call('UNLINK', keys[k], keys[1])
    return ''
  end
end

-- Last, because a script that fails is not rolled back.
call('HSET', keys[1], 'state', args[2], unpack(args, at))
return 1
