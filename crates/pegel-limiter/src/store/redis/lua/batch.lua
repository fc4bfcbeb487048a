
-- The commonest decision is taken here, without unpacking anything: a request fits into fixed windows, which are all
-- the counters of its one subject. All else goes to the function `general`, which holds the other parts. Defining
-- them costs as much as ten decisions, so it is called only when a step needs it.

local PLAIN, DECISION, IS_PLAIN, byte = '\1', 1, 8, string.byte

---@class Plan What `admit_plainly` needs of a body. For each window it lists a cell's tag, the start and end of the
--- period in seconds, the most usage that leaves room, and the cost.

---@type fun(body: string): Plan|false
local function plan_of(body)
    if is_late or byte(body) ~= DECISION or byte(body, 10) % (2 * IS_PLAIN) < IS_PLAIN then
        return false
    end
    local _, time, _, _, _, most_subjects, _, _, count, _, place = read('<BdBc8dddHHI4', body)
    local now = time > 0 and time or store_time
    local plan = { now_s = floor(now / SECOND), most_subjects = most_subjects, count = count, size = 19 * count }
    local latest_s = 0
    for at = 1, 5 * count, 5 do
        local _, meter, kind, marks, _, capacity, cost, window, _, _, _, _, _, _, periods, after =
            read('<HHBBdddddddBdBB', body, place)
        local start = now - now % window
        local stop = start + window
        if periods > 0 then
            start, stop = read('<dd', body, after + 16 * (periods - 1))
        end
        if now < start or now >= stop then
            return false
        end
        plan[at], plan[at + 1], plan[at + 2] = kind + 256 * meter, start / SECOND, stop / SECOND
        plan[at + 3], plan[at + 4] = min(MOST, capacity) - cost, cost
        plan.is_verified, latest_s, place = marks % 2 == 1, max(latest_s, stop / SECOND), after + 16 * periods
    end
    plan.format, plan.lifetime = '<' .. string.rep('I3I4I4d', count), latest_s - plan.now_s + GRACE
    latest_time = max(latest_time, now)
    return plan
end

--- The fields of a new subject's cells, unless it may have to share a counter.
---@type fun(plan: Plan, overflow: integer): number[]?
local function newcomer(plan, overflow)
    local fields = {}
    for index = 1, plan.count do
        local tag, at = plan[5 * index - 4], 4 * index
        if not plan.is_verified then
            local is_full = counts_of(floor(tag / 256), plan.now_s).size >= plan.most_subjects
            if is_full or stored[overflow] or subjects[overflow] then
                return nil
            end
        end
        fields[at - 3], fields[at - 2], fields[at - 1], fields[at] = tag, 0, 0, 0
    end
    return fields
end

--- Moves the expiries of cells to the ends of their new periods.
local function open_periods(plan, fields)
    for index = 1, plan.count do
        local stop_s, at = plan[5 * index - 2], 4 * index - 2
        if fields[at] < stop_s and not plan.is_verified then
            recount(floor(fields[at - 1] / 256), fields[at], stop_s, plan.now_s)
        end
        fields[at] = max(fields[at], stop_s)
    end
end

--- The subjects that `admit_plainly` has changed: their new lifetimes, or true for those that keep theirs.
local changed = {}

--- The subject's new bytes, or nothing if the general way has to decide.
---@type fun(plan: Plan, subject: integer, overflow: integer): string?
local function admit_plainly(plan, subject, overflow)
    local bytes, format, now_s = stored[subject], plan.format, plan.now_s
    if subjects[subject] or (bytes and #bytes ~= plan.size) then
        return nil
    end
    local fields, own, opens_period = bytes and { read(format, bytes) } or newcomer(plan, overflow), 1, false
    if not fields then
        return nil
    end
    for at = 4, 4 * plan.count, 4 do
        local last_s = fields[at - 1]
        local used = last_s >= plan[own + 1] and fields[at] or 0
        if fields[at - 3] ~= plan[own] or used > plan[own + 3] or last_s > now_s then
            return nil
        end
        fields[at - 1], fields[at] = now_s, used + plan[own + 4]
        opens_period, own = opens_period or fields[at - 2] < plan[own + 2], own + 5
    end
    if opens_period then
        open_periods(plan, fields)
    end
    bytes = pack(format, unpack(fields))
    stored[subject], changed[subject] = bytes, opens_period and plan.lifetime or changed[subject] or true
    return bytes
end

local replies, count, plans, place = { pack('<dd', number, store_time) }, 1, {}, first_step
local run, write_subject
while place <= #steps do
    local a, b, c, d, e, f = byte(steps, place, place + 5)
    local index = a + 256 * b
    local plan = plans[index]
    if plan == nil then
        plan = plan_of(ARGV[index])
        plans[index] = plan
    end
    local bytes = plan and admit_plainly(plan, c + 256 * d, e + 256 * f)
    if bytes then
        replies[count + 1], replies[count + 2], count, place = PLAIN, bytes, count + 2, place + 6
    else
        if not run then
            run, write_subject = general()
        end
        local reply, subject_count = run(index, place)
        replies[count + 1], count, place = reply, count + 1, place + 2 + 4 * max(1, subject_count)
    end
end

for subject, lifetime in pairs(changed) do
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
if number > 0 then
    call('SET', LANE, reply, 'EX', '86400')
end
return { reply, table.concat(seen) }
