
-- The counters that hold leases, and the lockout.

---@class Lease
---@field lease string The id.
---@field lease_ends number

-- The entries stay packed, as ids, expiries and weights, in no order.
local Leases = {}
local LEASE, HELD_HINT = 24, SECOND

function Leases.new()
    return { total = 0, soonest = 0, entries = '' }
end

function Leases.decode(bytes, place)
    local total, soonest, entries, after = read('<ddI4c0', bytes, place)
    return { total = total, soonest = soonest, entries = entries }, after
end

function Leases.encode(self)
    return pack('<ddI4', self.total, self.soonest, #self.entries) .. self.entries
end

function Leases.expire(self, now)
    if self.soonest > now then
        return
    end
    local entries, kept, total, soonest = self.entries, {}, 0, NEVER
    for place = 1, #entries, LEASE do
        local ends, weight = read('<dd', entries, place + 8)
        if ends > now then
            kept[#kept + 1] = sub(entries, place, place + LEASE - 1)
            total, soonest = min(MOST, total + weight), min(soonest, ends)
        end
    end
    self.entries, self.total, self.soonest = table.concat(kept), total, soonest
end

---@type fun(self: table, held: Lease, weight: number)
function Leases.add(self, held, weight)
    self.entries = self.entries .. pack('<c8dd', held.lease, held.lease_ends, weight)
    self.total, self.soonest = min(MOST, self.total + weight), min(self.soonest, held.lease_ends)
end

--- Renews or removes a lease. False if it had already ended.
function Leases.finish(self, check, ending, _, held)
    local entries, place = self.entries, 0
    repeat
        place = string.find(entries, held.lease, place + 1, true)
    until not place or place % LEASE == 1
    if not place or ending == REFUND then
        return false
    elseif ending == RENEW then
        -- A node's routine renewals overtake each other, so they never shorten a lease.
        local ends = max(check.value, check.is_routine and read('<d', entries, place + 8) or 0)
        self.entries = sub(entries, 1, place + 7) .. pack('<d', ends) .. sub(entries, place + 16)
        self.soonest = min(self.soonest, ends)
    else
        self.entries = sub(entries, 1, place - 1) .. sub(entries, place + LEASE)
        self.total = max(0, self.total - read('<d', entries, place + 16))
    end
    return true
end

function Leases.look(self, check, now)
    Leases.expire(self, now)
    check.used, check.held, check.resets = self.total, self.total, now + HELD_HINT
    check.ready = excess_of(self.total, check) > 0 and now + HELD_HINT or 0
end

function Leases.charge(self, check, _, held)
    Leases.add(self, held, check.cost)
    check.used, check.held = self.total, self.total
end

local Held = {}

function Held.new()
    return { used = 0, since = 0, last = 0, amount = 0, spare = 0, leases = Leases.new() }
end

function Held.decode(bytes)
    local used, since, last, amount, spare, place = read('<ddddd', bytes)
    local leases = Leases.decode(bytes, place)
    return { used = used, since = since, last = last, amount = amount, spare = spare, leases = leases }
end

function Held.encode(self)
    return pack('<ddddd', self.used, self.since, self.last, self.amount, self.spare) .. Leases.encode(self.leases)
end

function Held.debt(self)
    return max(0, self.used - self.amount)
end

function Held.open_period(self, check, now, start, stop)
    local used, spare = 0, 0
    if not check.is_money and self.last ~= 0 then
        local idle, length = max(0, start - select(2, period(check, self.last))), stop - start
        local idle_periods, debt = floor((idle + length / 2) / length), Held.debt(self)
        local paid = idle_periods > 0 and check.amount * idle_periods or 0
        used, spare = max(0, debt - paid), max(0, self.amount - self.used) + max(0, paid - debt)
    end
    if not missing or check.is_forced then
        self.used, self.since, self.last, self.amount, self.spare = used, now, now, check.amount, spare
        self.leases = Leases.new()
    end
end

function Held.look(self, check, now)
    Leases.expire(self.leases, now)
    now = max(now, self.last)
    local start, stop = period(check, now)
    if self.last < start then
        Held.open_period(self, check, now, start, stop)
    end
    local excess, left_over = excess_of(self.used, check), excess_of(Held.debt(self), check)
    check.used, check.held, check.resets, check.ready = self.used, self.leases.total, stop, stop
    if excess == 0 then
        check.ready = 0
    elseif excess <= check.held then
        check.ready = min(stop, now + HELD_HINT)
    elseif not check.is_money and left_over > 0 then
        local middle = (stop - start) * (ceil(left_over / max(1, check.amount)) - 0.5)
        check.ready = select(2, period(check, stop + min(LONGEST, middle)))
    end
end

function Held.charge(self, check, now, held)
    self.last, self.amount, self.used = max(self.last, now), check.amount, min(MOST, self.used + check.cost)
    -- A charge from an outage may be older than the counter, and its settlement must still find it.
    self.since = check.is_forced and min(self.since, now) or self.since
    Leases.add(self.leases, held, check.cost)
    check.used, check.held, check.mark = self.used, self.leases.total, self.last
end

function Held.finish(self, check, ending, now, held)
    Leases.finish(self.leases, check, ending, now, held)
    if ending ~= SETTLE and ending ~= CANCEL then
        return
    elseif check.mark >= self.since then
        self.used = min(MOST, max(0, self.used - check.cost) + check.value)
    elseif not check.is_money then
        local covered = self.spare + check.cost
        self.spare, self.used = max(0, covered - check.value), min(MOST, self.used + max(0, check.value - covered))
    end
end

function Held.reset(self)
    self.used = self.leases.total
end

--- A bound on when the debt is paid. The period's own end is noted with each charge.
function Held.lasts_until(self, check)
    local periods = check.is_money and 0 or ceil(Held.debt(self) / max(1, self.amount))
    return periods > 0 and self.last + min(LONGEST, (periods + 1) * check.window) or 0
end

local Slots = {}

function Slots.new()
    return {}
end

function Slots.decode(bytes)
    local self, place = {}, 1
    while place <= #bytes do
        local holder = {}
        holder.id, holder.idle_until, holder.name, place = read('<c8dI4c0', bytes, place)
        holder.leases, place = Leases.decode(bytes, place)
        self[#self + 1] = holder
    end
    return self
end

function Slots.encode(self)
    local parts = {}
    for index, holder in ipairs(self) do
        parts[index] = pack('<c8dI4c0', holder.id, holder.idle_until, #holder.name, holder.name)
            .. Leases.encode(holder.leases)
    end
    return table.concat(parts)
end

--- The member of a list that has this id, and its place.
---@type fun(list: table[], id: string?): table?, integer?
local function with_id(list, id)
    for index, member in ipairs(list) do
        if member.id == id then
            return member, index
        end
    end
end

function Slots.look(self, check, now)
    local free_times = {}
    for index = #self, 1, -1 do
        local holder = self[index]
        Leases.expire(holder.leases, now)
        if holder.leases.total > 0 then
            free_times[#free_times + 1] = now + max(holder.name == '' and 0 or check.first, HELD_HINT)
        elseif holder.idle_until > now then
            free_times[#free_times + 1] = holder.idle_until
        else
            table.remove(self, index)
        end
    end
    table.sort(free_times)
    check.used, check.resets, check.ready = #self, free_times[1] or now, 0
    if #self >= check.capacity and not with_id(self, check.party) then
        check.ready = free_times[#self - check.capacity + 1] or NEVER
    end
end

function Slots.charge(self, check, now, held)
    local id = check.party or held.lease
    local holder = with_id(self, id)
    if not holder then
        holder = { id = id, idle_until = 0, name = check.name, leases = Leases.new() }
        self[#self + 1] = holder
    end
    Leases.add(holder.leases, held, 1)
    check.used, check.mark = #self, holder.idle_until
    holder.idle_until = max(holder.idle_until, check.party and now + check.first or 0)
end

function Slots.finish(self, check, ending, now, held)
    local holder, index = with_id(self, check.party or held.lease)
    if holder and ending == FREE then
        table.remove(self, index)
    elseif holder and Leases.finish(holder.leases, check, ending, now, held) then
        if ending == SETTLE and check.party then
            holder.idle_until = max(holder.idle_until, now + check.first)
        elseif ending == CANCEL and holder.leases.total == 0 then
            holder.idle_until = check.mark
        end
    end
end

function Slots.lasts_until(self)
    local latest = 0
    for _, holder in ipairs(self) do
        latest = max(latest, holder.idle_until)
    end
    return latest
end

-- A list of tallies: the known sources, least recent first, and the strangers' beside them.
local Lockout = {}
local QUIET_TIME, KNOWN_FOR, MOST_KNOWN_SOURCES = DAY, 30 * DAY, 32

function Lockout.clear(tally)
    tally.locked_until, tally.level, tally.last, tally.attempts = 0, 0, 0, Sliding.new(0, 0)
    return tally
end

function Lockout.new()
    return { strangers = Lockout.clear({}) }
end

function Lockout.decode(bytes)
    local self, place = {}, 1
    while place <= #bytes do
        local tally = {}
        if self.strangers then
            self[#self + 1] = tally
            tally.id, tally.known_until, place = read('<c8d', bytes, place)
        end
        self.strangers = self.strangers or tally
        tally.locked_until, tally.level, tally.last, place = read('<ddd', bytes, place)
        tally.attempts, place = Sliding.decode(bytes, place)
    end
    return self
end

function Lockout.encode(self)
    local parts = {}
    for index = 0, #self do
        local tally = self[index] or self.strangers
        parts[index + 1] = (tally.id and pack('<c8d', tally.id, tally.known_until) or '')
            .. pack('<ddd', tally.locked_until, tally.level, tally.last)
            .. Sliding.encode(tally.attempts)
    end
    return table.concat(parts)
end

function Lockout.next_lock(tally, check)
    return min(check.longest, check.first * 2 ^ tally.level)
end

function Lockout.look(self, check, now)
    for index = #self, 1, -1 do
        if self[index].known_until <= now then
            table.remove(self, index)
        end
    end
    local tally = with_id(self, check.party) or self.strangers
    if tally.last + QUIET_TIME <= now then
        tally.level = 0
    end
    Sliding.look(tally.attempts, check, now)
    local ends = tally.locked_until
    if ends <= now then
        ends = check.ready ~= 0 and not check.is_shared and now + Lockout.next_lock(tally, check)
    end
    if ends then
        check.used, check.resets, check.ready = max(check.used, check.capacity), ends, ends
    end
end

function Lockout.charge(self, check, now)
    local tally = with_id(self, check.party) or self.strangers
    Sliding.charge(tally.attempts, check, now)
    tally.last, check.mark = max(tally.last, now), check.mark * 2 + (tally.id and 1 or 0)
end

function Lockout.refuse(self, check, now)
    local tally = with_id(self, check.party) or self.strangers
    if tally.locked_until > now or check.is_shared or check.cost > check.capacity then
        return false
    end
    tally.locked_until = now + Lockout.next_lock(tally, check)
    tally.last, tally.level = tally.locked_until, tally.level + 1
    tally.attempts = { total = 0, dropped = Sliding.usage(tally.attempts), log = '' }
    return true
end

function Lockout.finish(self, check, ending, now)
    local source, index = with_id(self, check.party)
    local charged = check.mark % 2 == 0 and self.strangers or source
    if charged and (ending == REFUND or ending == CANCEL) then
        Sliding.refund(charged.attempts, check.cost, floor(check.mark / 2))
    end
    if ending ~= REFUND or not check.party or check.is_shared then
        return
    elseif source or #self == MOST_KNOWN_SOURCES then
        table.remove(self, index or 1)
    end
    source = source or Lockout.clear({ id = check.party })
    source.known_until, self[#self + 1] = now + KNOWN_FOR, source
end

function Lockout.reset(self)
    for index = 0, #self do
        Lockout.clear(self[index] or self.strangers)
    end
end

function Lockout.lasts_until(self, check)
    local strangers = self.strangers
    local latest = strangers.level > 0 and strangers.last + QUIET_TIME or 0
    for _, source in ipairs(self) do
        latest = max(latest, source.known_until)
    end
    return max(latest, Sliding.lasts_until(strangers.attempts, check))
end

local FIXED, HELD, SLOTS, LOCKOUT = 1, 4, 6, 7
local KINDS = { Fixed, Sliding, Bucket, Held, Leases, Slots, Lockout }
