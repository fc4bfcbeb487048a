-- One batch of a node's operations, each atomic and in order. `wire.rs` joins the parts of this script, writes its
-- arguments and reads its reply.
--
-- ARGV[1] is the header and the steps. A step names one of the further arguments as its body, and its subjects'
-- keys. Steps with the same body share it.
--
-- Times are microseconds. Infinity stands for "unlimited" and "never". All other numbers are whole and below 2^53.

local pack, read, call = struct.pack, struct.unpack, redis.call
local floor, ceil, min, max, sub = math.floor, math.ceil, math.min, math.max, string.sub

local NEVER, MOST, SECOND = math.huge, 2 ^ 53 - 1, 1e6
local LANE, CENSUS, OCCUPIED, LEDGER, CALLERS, RECORDS, RECORD_ORDER, RECORD_EXPIRY, CHANGES = unpack(KEYS, 1, 9)
local FIRST_SUBJECT = 10
-- Seconds for which a counter outlives its usage, in case a clock steps back or a policy lengthens its window.
local GRACE, GRACE_OF_MONEY = 60, 32 * 86400

-- A node sends one batch at a time, under rising numbers. The reply is kept, so that a repeat changes nothing.
-- A batch with the number 0 is safe to repeat and leaves no such note, which a full server would refuse.
local steps = ARGV[1]
local number, lateness, first_step = read('<dB', steps)
local is_late, earlier = lateness == 1, number > 0 and call('GET', LANE)
if earlier and read('<d', earlier) >= number then
    return { earlier }
end
local clock = call('TIME')
local store_time, latest_time = clock[1] * SECOND + clock[2], 0

--- What the subjects' keys held, in their order. It is false for a key that does not exist.
---@type (string|false)[]
local stored = KEYS[FIRST_SUBJECT] and call('MGET', unpack(KEYS, FIRST_SUBJECT)) or {}
--- The cells of the subjects that were unpacked, and the new lifetimes of those whose keys need one.
local subjects, lifetimes = {}, {}

--- The census: by meter, the number of cells that expire at each time, and their sum as `size`.
local census, is_census_changed

---@type fun(meter: integer, now_s: integer): table
local function counts_of(meter, now_s)
    if not census then
        census = {}
        local bytes = call('GET', CENSUS) or ''
        for place = 1, #bytes, 12 do
            local own, expires, count = read('<I4I4I4', bytes, place)
            if expires > now_s then
                local counts = counts_of(own, now_s)
                counts[expires], counts.size = count, counts.size + count
            end
        end
    end
    census[meter] = census[meter] or { size = 0 }
    return census[meter]
end

--- Notes that a cell which expired at `before` now expires at `after`.
local function recount(meter, before, after, now_s)
    local counts = counts_of(meter, now_s)
    if (counts[before] or 0) > 0 then
        counts[before], counts.size = counts[before] - 1, counts.size - 1
    end
    counts[after], counts.size, is_census_changed = (counts[after] or 0) + 1, counts.size + 1, true
end

local function write_census(now_s)
    local parts, latest = {}, now_s
    for meter, counts in pairs(census) do
        for expires, count in pairs(counts) do
            if expires ~= 'size' and count > 0 then
                parts[#parts + 1], latest = pack('<I4I4I4', meter, expires, count), max(latest, expires)
            end
        end
    end
    call('SET', CENSUS, table.concat(parts), 'EX', latest - now_s + GRACE)
end
