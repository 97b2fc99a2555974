-- Takes candidates for one host from lanes.
--   ARGV: key prefix, the directory version that the caller knows; then for each lane its id, the holder, how many,
--         the tracks to take from in order, the bond that a copy makes, and whether the host is trusted.
-- Replies with the directory version and then, unless that has changed, for each lane:
--   whether to refill it, the tracks of which Postgres may have more for this holder, and each candidate and its track.
-- An entry is "track:workunit:copies wanted:,holder,holder,", and entries sort as text. A taken copy is simply gone:
-- if its send never happens, the next refill brings it back.
local MAX_SKIPPED, REFILL_BELOW, ASK_AGAIN_MS = 128, 0.25, 500
local prefix = ARGV[1]
local version = redis.call('GET', prefix .. 'version') or ''
local reply = { version }
if version ~= ARGV[2] then return reply end

for at = 3, #ARGV, 6 do
    local lane, holder, need, tracks, bond, trusted = unpack(ARGV, at, at + 5)
    local key, own = prefix .. 'lane:' .. lane, ',' .. holder .. ','
    -- How many entries the last refill brought and the tracks of which it left some behind. Unset once it is stale.
    local filled, partial = string.match(redis.call('GET', key .. ':filled') or '', '^(%d+)(,.*)$')
    local taken, removed, added, more, low = {}, {}, {}, {}, not filled
    need = tonumber(need)
    for track in string.gmatch(tracks, '%d+') do
        local seen, skipped, exhausted = 0, 0, false
        while #removed < need and skipped < MAX_SKIPPED and not exhausted do
            local page = need - #removed + math.min(seen, 32)
            local entries = redis.call('ZRANGE', key, '[' .. track .. ':', '(' .. track .. ';', 'BYLEX', 'LIMIT', seen, page)
            seen, exhausted = seen + #entries, #entries < page
            for _, entry in ipairs(entries) do
                if string.find(entry, own, 1, true) then
                    skipped = skipped + 1
                elseif #removed < need then
                    local id, wanted, holders = string.match(entry, '^%d+:(%d+):(%d+):(.*)$')
                    taken[#taken + 1], taken[#taken + 2], removed[#removed + 1] = id, track, entry
                    if wanted ~= '1' and not (trusted == '1' and holders == ',') then
                        added[#added + 1] = 0
                        added[#added + 1] = string.format('%d:%s:%d:%s%s,', bond * 4 + track % 4, id, wanted - 1, holders, holder)
                    end
                end
            end
        end
        if #removed == need then break end
        local is_partial = not filled or string.find(partial, ',' .. track .. ',', 1, true)
        if is_partial or not exhausted then more[#more + 1] = track end
        low = low or is_partial and seen == #removed
    end
    if #removed > 0 then redis.call('ZREM', key, unpack(removed)) end
    if #added > 0 then redis.call('ZADD', key, unpack(added)) end

    low = low or partial ~= ',' and redis.call('ZCARD', key) < filled * REFILL_BELOW
    local refill = low and redis.call('SET', key .. ':asked', 1, 'NX', 'PX', ASK_AGAIN_MS)
    reply[#reply + 1] = { refill and 1 or 0, #removed < need and more or {}, taken }
end
return reply
