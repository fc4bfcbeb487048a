
-- One batch of a node's operations, each atomic and in order. `wire.rs` writes the arguments and reads the reply.
--
-- ARGV[1] is the header and the steps. A step names one of the further arguments as its body, and its subjects'
-- keys. Steps with the same body share it.

local DECIDE, FORCE, FINISH, WRITE_RECORD = 1, 2, 3, 4
local SKIPPED, PLAIN, DECIDED, MISSING, YES, NO = '\0', '\1', '\2', '\3', '\4', '\5'
local LEASE_TIME = 15 * SECOND
local has = function(flags, flag)
    return flags % (2 * flag) >= flag
end

-- A node sends one batch at a time, under rising numbers. The reply is kept, so that a repeat changes nothing.
local steps = ARGV[1]
local number, is_late, step = read('<dB', steps)
local earlier = call('GET', LANE)
if earlier and read('<d', earlier) >= number then
    return { earlier }
end
local clock = call('TIME')
local store_time = clock[1] * SECOND + clock[2]
stored = KEYS[FIRST_SUBJECT] and call('MGET', unpack(KEYS, FIRST_SUBJECT)) or {}

---@type fun(bytes: string, place: integer, now: number): Check, integer
local function read_check(bytes, place, now)
    local ordinal, meter, kind, flags, amount, capacity, cost, window, first, longest, mark, ending, value, party,
        count, after = read('<HHBBdddddddBdBc0B', bytes, place)
    local check = {
        ordinal = ordinal, meter = meter, kind = kind, amount = amount, capacity = capacity, cost = cost,
        window = window, first = first, longest = longest, mark = mark, ending = ending,
        value = ending == RENEW and value == NEVER and now + LEASE_TIME or value,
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
        is_plain = has(flags, 8), removes_entry = has(flags, 16),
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

local function charge(check, body, now)
    local cell, cells, expires = check.cell, cells_of(check.subject), 0
    if not cells[-1 - cell.meter] then
        cells[#cells + 1], cells[-1 - cell.meter] = cell, cell
    end
    KINDS[cell.kind].charge(cell.state, check, now, body)
    if cell.kind == FIXED or cell.kind == HELD then
        expires = check.resets / SECOND
    end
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
        local kind = cell and KINDS[cell.kind]
        if cell and check.ending == RESET and kind.reset then
            kind.reset(state_of(cell))
        elseif cell and check.ending == RESET then
            cell.kind, cell.state = FIXED, Fixed.new(0, 0)
        elseif cell and cell.kind == check.kind then
            kind.finish(state_of(cell), check, check.ending, body.now, body)
            local outlasts = check.ending == RENEW and check.value > cell.expires * SECOND
            keep(check, cell, outlasts and rounded_up(check.value, body.now) or 0, body.now)
        end
    end
    if body.entry ~= '' then
        write_ledger(body.entry, not body.removes_entry)
    end
    return YES
end

--- Works out once for a body what `admit_plainly` needs at each step.
local function plan_plainly(body)
    local now_s, latest, blank = floor(body.now / SECOND), 0, {}
    body.format = '<' .. string.rep('I3I4I4d', #body)
    for index, check in ipairs(body) do
        local start, stop = period(check, body.now)
        check.tag, check.start_s, check.stop_s = FIXED + 256 * check.meter, start / SECOND, stop / SECOND
        check.room = min(MOST, check.capacity) - check.cost
        blank[index], latest = pack('<I3I4I4d', check.tag, 0, 0, 0), max(latest, check.stop_s)
    end
    body.blank, body.now_s, body.is_verified = table.concat(blank), now_s, body[1].is_verified
    body.lifetime, body.is_plain = string.format('%d', latest - now_s + GRACE), not missing
end

--- The keys that `admit_plainly` has changed: their new lifetimes, or true for those that keep theirs.
local plainly_changed = {}

--- The commonest decision, without unpacking into cells: a request fits into fixed windows, which are all the
--- counters of its one subject. Gives the subject's new bytes, or nothing if `decide` has to do it.
local function admit_plainly(body, subject, overflow)
    local bytes, now_s, count = stored[subject], body.now_s, #body
    if subjects[subject] or (bytes and #bytes ~= #body.blank) then
        return
    elseif not bytes and not body.is_verified then
        local may_have_shared = stored[overflow] or subjects[overflow]
        for index = 1, count do
            if may_have_shared or counts_of(body[index].meter, now_s).size >= body.most_subjects then
                return
            end
        end
    end
    local values, opens_period = { read(body.format, bytes or body.blank) }, false
    for index = 1, count do
        local check, at = body[index], 4 * index
        local used = values[at - 1] >= check.start_s and values[at] or 0
        if values[at - 3] ~= check.tag or used > check.room or values[at - 1] > now_s then
            return
        end
        values[at - 1], values[at] = now_s, used + check.cost
        opens_period = opens_period or values[at - 2] < check.stop_s
    end
    for index = 1, opens_period and count or 0 do
        local check, at = body[index], 4 * index - 2
        if values[at] < check.stop_s then
            if not body.is_verified then
                recount(check.meter, values[at], check.stop_s, now_s)
            end
            values[at] = check.stop_s
        end
    end
    bytes = pack(body.format, unpack(values))
    stored[subject] = bytes
    plainly_changed[subject] = opens_period and body.lifetime or plainly_changed[subject] or true
    return bytes
end

local replies, count, bodies, latest_time = { pack('<dd', number, store_time) }, 1, {}, 0
while step <= #steps do
    local index, subject, overflow = read('<HHH', steps, step)
    local body, reply = bodies[index], nil
    if not body then
        body = read_body(ARGV[index])
        bodies[index], latest_time = body, max(latest_time, body.subjects > 0 and body.now or 0)
        if body.is_plain then
            plan_plainly(body)
        end
    end
    local operation = body.operation
    if is_late == 1 and (operation == DECIDE or operation == WRITE_RECORD) then
        reply = SKIPPED
    elseif body.is_plain then
        reply = admit_plainly(body, subject, overflow)
        if reply then
            count = count + 1
            replies[count] = PLAIN
        end
    end
    if not reply and operation <= FINISH then
        missing = nil
        aim(body, step + 2)
        reply = (operation == DECIDE and decide or operation == FORCE and force or finish)(body)
    elseif not reply then
        reply = (operation == WRITE_RECORD and write_record or trim)(body.bytes, body.place, body.now) and YES or NO
    end
    count, step, missing = count + 1, step + 2 + 4 * (body.subjects > 1 and body.subjects or 1), nil
    replies[count] = reply
end

for subject, lifetime in pairs(plainly_changed) do
    if lifetime == true then
        call('SETRANGE', KEYS[FIRST_SUBJECT - 1 + subject], '0', stored[subject])
    else
        call('SET', KEYS[FIRST_SUBJECT - 1 + subject], stored[subject], 'EX', lifetime)
    end
end
-- The node gets the unpacked subjects too, to go on from them during an outage.
local seen, now_s = {}, floor(latest_time / SECOND)
for subject, cells in pairs(subjects) do
    local bytes = write_subject(subject, cells, now_s)
    seen[#seen + 1] = pack('<HI4', subject, #bytes)
    seen[#seen + 1] = bytes
end
if is_census_changed then
    write_census(now_s)
end
local reply = table.concat(replies)
call('SET', LANE, reply, 'EX', '86400')
return { reply, table.concat(seen) }
