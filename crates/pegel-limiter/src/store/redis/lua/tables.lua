
-- The ledger and the records.

-- The changes that a node may miss before it has to read all keys and overrides again.
local CHANGES_KEPT = 10000
local TRIM_STEP = 500

--- An entry is its time and id, the hash of its caller, and its content. Both sets sort by their members' bytes.
---@type fun(entry: string): string
local function by_caller(entry)
    return sub(entry, 17, 24) .. sub(entry, 1, 16)
end

---@type fun(entry: string, is_kept: boolean)
local function write_ledger(entry, is_kept)
    local place = sub(entry, 1, 24)
    call('ZREMRANGEBYLEX', LEDGER, '[' .. place, '(' .. place .. '\255')
    if is_kept then
        call('ZADD', LEDGER, '0', entry)
        call('ZADD', CALLERS, '0', by_caller(entry))
    else
        call('ZREM', CALLERS, by_caller(entry))
    end
end

--- A change is a random token and the record's name, so a node can tell whether the log is the one that it knew.
local function log_change(token, name)
    local latest = call('ZRANGE', CHANGES, '-1', '-1', 'WITHSCORES')[2]
    call('ZADD', CHANGES, (tonumber(latest) or 0) + 1, token .. name)
    call('ZREMRANGEBYRANK', CHANGES, '0', -CHANGES_KEPT - 1)
end

local function remove_record(name)
    call('HDEL', RECORDS, name)
    call('ZREM', RECORD_ORDER, name)
    call('ZREM', RECORD_EXPIRY, name)
end

local EXPECTS_ABSENT, EXPECTS_VERSION = 1, 2

--- A record is its version, its expiry and its value. An empty one deletes.
---@type fun(bytes: string, place: integer, now: number): boolean
local function write_record(bytes, place, now)
    local expects, expected, token, name, record = read('<Bc8Bc0I4c0I4c0', bytes, place)
    local old = call('HGET', RECORDS, name)
    local version = old and read('<d', old, 9) > now and sub(old, 1, 8)
    if (expects == EXPECTS_ABSENT and version) or (expects == EXPECTS_VERSION and version ~= expected) then
        return false
    elseif record == '' and not version then
        return false
    elseif old then
        remove_record(name)
    end
    if record ~= '' then
        call('HSET', RECORDS, name, record)
        call('ZADD', RECORD_ORDER, '0', name)
        local expires = read('<d', record, 9)
        if expires ~= NEVER then
            call('ZADD', RECORD_EXPIRY, expires, name)
        end
    end
    if token ~= '' then
        log_change(token, name)
    end
    return true
end

--- Removes some of what has expired. True if there may be more.
---@type fun(bytes: string, place: integer, now: number): boolean
local function trim(bytes, place, now)
    local entries = call('ZRANGEBYLEX', LEDGER, '-', '(' .. sub(bytes, place), 'LIMIT', '0', TRIM_STEP)
    for _, entry in ipairs(entries) do
        write_ledger(entry, false)
    end
    local names = call('ZRANGEBYSCORE', RECORD_EXPIRY, '-inf', now, 'LIMIT', '0', TRIM_STEP)
    for _, name in ipairs(names) do
        remove_record(name)
        if string.find(name, '^keys%z') or string.find(name, '^overrides%z') then
            log_change(pack('<d', store_time), name)
        end
    end
    local free = call('ZRANGEBYSCORE', OCCUPIED, '-inf', floor(now / SECOND), 'LIMIT', '0', TRIM_STEP)
    if #free > 0 then
        call('ZREM', OCCUPIED, unpack(free))
    end
    return max(#entries, #names, #free) == TRIM_STEP
end
