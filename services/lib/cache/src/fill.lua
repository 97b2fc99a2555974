-- Replaces a lane's entries, and opens or closes it in the directory.
--   ARGV: key prefix, a new directory version, lane id, its description (empty to close it), its fill, how many
--         milliseconds that is trusted, then each entry after a score of 0.
local prefix, lane, description = ARGV[1], ARGV[3], ARGV[4]
local key, directory = prefix .. 'lane:' .. lane, prefix .. 'lanes'

redis.call('DEL', key, key .. ':filled', key .. ':asked')
local changed
if description == '' then
  changed = redis.call('HDEL', directory, lane) == 1
else
  -- Lua unpacks only a few thousand values at a time.
  for first = 7, #ARGV, 4000 do redis.call('ZADD', key, unpack(ARGV, first, math.min(first + 3999, #ARGV))) end
  redis.call('SET', key .. ':filled', ARGV[5], 'PX', ARGV[6])
  changed = redis.call('HGET', directory, lane) ~= description
  if changed then redis.call('HSET', directory, lane, description) end
end
-- After a flush the version stays unset until the whole directory has been rebuilt.
if changed then redis.call('SET', prefix .. 'version', ARGV[2], 'XX') end
