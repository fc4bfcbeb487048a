
-- A subject's key holds all its counters, as cells.

---@class Cell
---@field kind integer
---@field meter integer
---@field expires integer The Unix time from which its usage no longer counts.
---@field bytes string? Its state as it was stored.
---@field state table? Its state, once something has asked for it.

-- The census lists a meter's overflow counters under its number plus this.
local SHARED = 65536

--- The cells of a subject, in a list and under `-1 - meter`.
---@type fun(subject: integer): Cell[]
local function cells_of(subject)
    local cells = subjects[subject]
    if not cells then
        cells = {}
        local bytes, place = stored[subject] or '', 1
        while place <= #bytes do
            local kind, meter, expires, state
            kind, meter, expires, state, place =
                read(string.byte(bytes, place) == FIXED and '<BHI4c12' or '<BHI4I4c0', bytes, place)
            local cell = { kind = kind, meter = meter, expires = expires, bytes = state }
            cells[#cells + 1], cells[-1 - meter] = cell, cell
        end
        subjects[subject] = cells
    end
    return cells
end

---@type fun(cell: Cell): table
local function state_of(cell)
    cell.state = cell.state or KINDS[cell.kind].decode(cell.bytes)
    return cell.state
end

local function bytes_of(cell)
    return cell.state and KINDS[cell.kind].encode(cell.state) or cell.bytes
end

--- Writes a subject's key if it has changed. Expired cells that nothing asked for are left out.
local function write_subject(subject, cells, now_s)
    local parts, before = {}, stored[subject] or ''
    for _, cell in ipairs(cells) do
        if cell.state or cell.expires + (cell.kind == HELD and GRACE_OF_MONEY or GRACE) > now_s then
            local bytes = bytes_of(cell)
            parts[#parts + 1] = cell.kind == FIXED and pack('<BHI4', FIXED, cell.meter, cell.expires)
                or pack('<BHI4I4', cell.kind, cell.meter, cell.expires, #bytes)
            parts[#parts + 1] = bytes
        end
    end
    local bytes, key, lifetime = table.concat(parts), KEYS[FIRST_SUBJECT - 1 + subject], lifetimes[subject]
    if lifetime and (before == '' or call('TTL', key) < lifetime) then
        call('SET', key, bytes, 'EX', lifetime)
    elseif bytes ~= before then
        call('SET', key, bytes, 'KEEPTTL')
    end
    return bytes
end

--- The Unix time of `time`, or up to a sixteenth of the wait later. So a cell's expiry seldom moves, and the census
--- stays short.
local function rounded_up(time, now)
    local step = 2 ^ max(0, select(2, math.frexp(max(0, time - now) / SECOND)) - 5)
    return ceil(time / SECOND / step) * step
end

--- Keeps a check's cell while its usage counts, and at least until the Unix time `expires`.
---@type fun(check: Check, cell: Cell, expires: integer, now: number)
local function keep(check, cell, expires, now)
    local lasts_until, now_s = KINDS[cell.kind].lasts_until, floor(now / SECOND)
    local lasts = lasts_until and lasts_until(cell.state, check) or 0
    if lasts > max(expires, cell.expires) * SECOND then
        expires = rounded_up(lasts, now)
    end
    expires = min(expires, 2 ^ 32 - 1)
    if expires <= cell.expires then
        return
    end
    if check.is_money or not check.is_verified then
        recount(check.is_shared and cell.meter + SHARED or cell.meter, cell.expires, expires, now_s)
    end
    local grace = check.is_money and check.is_verified and GRACE_OF_MONEY or GRACE
    lifetimes[check.subject] = max(lifetimes[check.subject] or 0, max(0, expires - now_s) + grace)
    cell.expires = expires
    if cell.kind == SLOTS then
        call('ZADD', OCCUPIED, expires, pack('<H', cell.meter) .. KEYS[FIRST_SUBJECT - 1 + check.subject])
    end
end

--- A check's cell. A newcomer's is in no list yet. It starts from the overflow counter that it may have used, and
--- where the meter's table is full it is that counter.
---@type fun(check: Check, most_subjects: number, now: number): Cell
local function cell_for(check, most_subjects, now)
    local meter, now_s = check.meter, floor(now / SECOND)
    local cell = cells_of(check.subject)[-1 - meter]
    if not cell and not check.is_verified then
        local is_full = counts_of(meter, now_s).size >= most_subjects
        local shared = (is_full or stored[check.overflow] or subjects[check.overflow])
            and cells_of(check.overflow)[-1 - meter]
        if is_full then
            check.subject, check.is_shared, cell = check.overflow, true, shared
        elseif shared then
            cell = { kind = shared.kind, meter = meter, expires = 0, bytes = bytes_of(shared) }
        end
    end
    if not cell then
        return { kind = check.kind, meter = meter, expires = 0, state = KINDS[check.kind].new(0, 0, check) }
    elseif cell.kind ~= check.kind then
        local usage, last, used = KINDS[cell.kind].usage, 0, 0
        if usage then
            last, used = usage(state_of(cell))
        end
        cell.kind, cell.state = check.kind, KINDS[check.kind].new(last, used, check)
    end
    return cell
end
