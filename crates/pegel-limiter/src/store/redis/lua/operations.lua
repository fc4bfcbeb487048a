
-- Operations on counters of every kind.

local DECIDE, FORCE, FINISH, WRITE_RECORD = 1, 2, 3, 4
local SKIPPED, DECIDED, MISSING, YES, NO = '\0', '\2', '\3', '\4', '\5'
local LEASE_TIME = 15 * SECOND

local function has(flags, flag)
    return flags % (2 * flag) >= flag
end

---@type fun(bytes: string, place: integer, now: number): Check, integer
local function read_check(bytes, place, now)
    local ordinal, meter, kind, flags, amount, capacity, cost, window, first, longest, mark, ending, value, party,
        count, after = read('<HHBBdddddddBdBc0B', bytes, place)
    local is_routine = ending == RENEW and value == NEVER
    local check = {
        ordinal = ordinal, meter = meter, kind = kind, amount = amount, capacity = capacity, cost = cost,
        window = window, first = first, longest = longest, mark = mark, ending = ending,
        value = is_routine and now + LEASE_TIME or value, is_routine = is_routine,
        party = party ~= '' and sub(party, 1, 8), name = sub(party, 9),
        is_verified = has(flags, 1), is_shadow = has(flags, 2), counts_refused = has(flags, 4),
        was_shared = has(flags, 8), is_money = has(flags, 16),
    }
    if count > 0 then
        check.periods = { read('<' .. string.rep('dd', count), bytes, after) }
        after = table.remove(check.periods)
    end
    return check, after
end

local function read_body(bytes)
    local operation, time, place = read('<Bd', bytes)
    local now = time > 0 and time or store_time
    if operation > FINISH then
        return { operation = operation, now = now, bytes = bytes, place = place, subjects = 0 }
    end
    local flags, lease, ends, most, at, subject_count, count, entry
    flags, lease, ends, most, at, subject_count, count, entry, place = read('<Bc8dddHHI4c0', bytes, place)
    local body = {
        operation = operation, now = now, subjects = subject_count, entry = entry, most_subjects = most, at = at,
        lease = lease, lease_ends = ends == NEVER and now + LEASE_TIME or ends,
        charges_admitted = has(flags, 1), counts_refusal = has(flags, 2), is_refused = has(flags, 4),
        removes_entry = has(flags, 16),
    }
    for index = 1, count do
        body[index], place = read_check(bytes, place, now)
    end
    return body
end

--- Points a body's checks at the subjects of the step that starts at `place`.
local function aim(body, place)
    for _, check in ipairs(body) do
        check.subject, check.overflow = read('<HH', steps, place + 4 * check.ordinal)
        check.is_shared, check.starts_lockout, check.is_charged = check.was_shared, false, false
    end
end

local function look(check, now)
    check.held, check.mark = 0, 0
    KINDS[check.kind].look(state_of(check.cell), check, now)
    if check.cost == 0 then
        check.ready = 0
    elseif check.cost > check.capacity then
        check.ready = NEVER
    end
end

--- The Unix time at which a check's period ends, or 0 if it has none.
local function period_end_s(check)
    return (check.kind == FIXED or check.kind == HELD) and check.resets / SECOND or 0
end

local function charge(check, body, now)
    local cell, cells, expires = check.cell, cells_of(check.subject), period_end_s(check)
    if not cells[-1 - cell.meter] then
        cells[#cells + 1], cells[-1 - cell.meter] = cell, cell
    end
    KINDS[cell.kind].charge(cell.state, check, now, body)
    if cell.kind >= HELD and cell.kind <= SLOTS and body.lease_ends > max(expires, cell.expires) * SECOND then
        expires = rounded_up(body.lease_ends, now)
    end
    keep(check, cell, expires, body.now)
    check.is_charged = true
end

local function note_refusal(check, now)
    local cell = check.cell
    if cell.kind == LOCKOUT and cell.expires > 0 and Lockout.refuse(cell.state, check, now) then
        local member = pack('<H', cell.meter) .. KEYS[FIRST_SUBJECT - 1 + check.subject]
        call('ZADD', OCCUPIED, 'GT', ceil(check.ready / SECOND), member)
        keep(check, cell, 0, now)
        check.starts_lockout = true
    end
end

--- Mirrors `Counters::decide`.
local function decide(body)
    local now, is_admitted = body.now, not body.is_refused
    for _, check in ipairs(body) do
        check.cell = cell_for(check, body.most_subjects, now)
        look(check, now)
        check.is_over = check.ready ~= 0
        is_admitted = is_admitted and (check.is_shadow or not check.is_over)
    end
    if missing then
        return MISSING .. pack('<d', missing)
    end
    local admits, refuses = is_admitted and body.charges_admitted, not is_admitted and body.counts_refusal
    local reply = DECIDED .. (admits and '\1' or '\0')
    for _, check in ipairs(body) do
        if admits and check.cost > 0 and (not check.is_over or check.kind == FIXED or check.kind == HELD) then
            charge(check, body, now)
        elseif (admits or refuses) and check.is_over then
            note_refusal(check, now)
        elseif refuses and check.counts_refused and check.cost > 0 then
            charge(check, body, now)
            look(check, now)
        end
        -- Under a new policy, old usage may count for longer than its cell was to be kept.
        if not check.is_charged and check.used > 0 and check.cell.expires > 0 then
            keep(check, check.cell, period_end_s(check), now)
        end
        local flags = (check.is_over and 1 or 0) + (check.starts_lockout and 2 or 0)
            + (check.is_shared and 4 or 0) + (check.is_charged and 8 or 0)
        reply = reply .. pack('<Bddddd', flags, check.used, check.held, check.resets, check.ready, check.mark)
    end
    if admits and body.entry ~= '' then
        write_ledger(body.entry, true)
    end
    return reply
end

--- Charges what a node has counted by itself at the time `body.at`, unless that has stopped counting.
local function force(body)
    for _, check in ipairs(body) do
        check.cell, check.is_forced = cell_for(check, body.most_subjects, body.now), true
        local ends = check.window > 0 and body.at + check.window or NEVER
        if check.kind == FIXED or check.kind == HELD then
            ends = select(2, period(check, body.at))
        end
        if ends > body.now then
            look(check, body.at)
            charge(check, body, body.at)
        end
    end
    if body.entry ~= '' then
        write_ledger(body.entry, true)
    end
    return YES
end

--- Mirrors `Counters::finish` and `Counters::edit`.
local function finish(body)
    for _, check in ipairs(body) do
        local cell = cells_of(check.subject)[-1 - check.meter]
        local kind, state = cell and KINDS[cell.kind], cell and state_of(cell)
        if cell and check.ending == RESET and kind.reset then
            kind.reset(state)
        elseif cell and check.ending == RESET then
            cell.kind, cell.state = FIXED, Fixed.new(0, 0)
        elseif cell and cell.kind == check.kind then
            kind.finish(state, check, check.ending, body.now, body)
            local outlasts = check.ending == RENEW and check.value > cell.expires * SECOND
            keep(check, cell, outlasts and rounded_up(check.value, body.now) or 0, body.now)
        end
    end
    if body.entry ~= '' then
        write_ledger(body.entry, not body.removes_entry)
    end
    return YES
end

local bodies = {}

--- Runs the step that starts at `place`. Gives its reply, and the number of its subjects.
---@type fun(index: integer, place: integer): string, integer
local function run(index, place)
    local body = bodies[index] or read_body(ARGV[index])
    local operation = body.operation
    bodies[index], missing = body, nil
    latest_time = max(latest_time, body.subjects > 0 and body.now or 0)
    if is_late and (operation == DECIDE or operation == WRITE_RECORD) then
        return SKIPPED, body.subjects
    elseif operation > FINISH then
        local is_done = (operation == WRITE_RECORD and write_record or trim)(body.bytes, body.place, body.now)
        return is_done and YES or NO, 0
    end
    aim(body, place + 2)
    return (operation == DECIDE and decide or operation == FORCE and force or finish)(body), body.subjects
end

return run, write_subject
