-- Takes candidates for one host from lanes.
--   ARGV: key prefix, the directory version that the caller knows; then for each lane its id, the holder, and how many.
-- Replies with the directory version and then, unless that has changed, for each lane:
--   whether Postgres may have more for this holder, whether to refill it, and its candidates.
-- An entry is "workunit:copies wanted:,holder,holder,". A taken copy is simply gone: if its send never happens, the
-- next refill brings it back.
local MAX_SKIPPED, REFILL_BELOW, ASK_AGAIN_MS = 128, 0.25, 500

local prefix = ARGV[1]
local version = redis.call('GET', prefix .. 'version') or ''
local reply = { version }
if version ~= ARGV[2] then return reply end

for at = 3, #ARGV, 3 do
  local lane, holder, need = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local key, own = prefix .. 'lane:' .. lane, ',' .. holder .. ','
  local taken, removed, added, seen, exhausted = {}, {}, {}, 0, false
  while #taken < need and seen - #taken < MAX_SKIPPED and not exhausted do
    local page = need - #taken + math.min(seen, 32)
    local entries = redis.call('ZRANGE', key, seen, seen + page - 1)
    seen, exhausted = seen + #entries, #entries < page
    for _, entry in ipairs(entries) do
      if #taken < need and not string.find(entry, own, 1, true) then
        local id, wanted, holders = string.match(entry, '^(%d+):(%d+):(.*)$')
        taken[#taken + 1] = id
        removed[#removed + 1] = entry
        if wanted ~= '1' then
          added[#added + 1] = id
          added[#added + 1] = id .. ':' .. (wanted - 1) .. ':' .. holders .. holder .. ','
        end
      end
    end
  end
  if #removed > 0 then redis.call('ZREM', key, unpack(removed)) end
  if #added > 0 then redis.call('ZADD', key, unpack(added)) end

  -- How many entries the last refill brought if it left some behind, 0 if it brought all, and unset once it is stale.
  local filled = tonumber(redis.call('GET', key .. ':filled'))
  local more = #taken < need and not (filled == 0 and exhausted)
  local low = not filled or (filled > 0 and redis.call('ZCARD', key) < filled * REFILL_BELOW)
  local refill = low and redis.call('SET', key .. ':asked', 1, 'NX', 'PX', ASK_AGAIN_MS)
  reply[#reply + 1] = { more and 1 or 0, refill and 1 or 0, taken }
end
return reply
