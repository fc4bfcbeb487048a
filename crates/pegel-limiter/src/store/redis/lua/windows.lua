
-- The counters of requests. Each mirrors its namesake in pegel-core, and is stored as `packed.rs` there reads it.

---@class Check
---@field meter integer
---@field kind integer
---@field amount number
---@field capacity number
---@field cost number
---@field window number A calendar window gives its longest period.
---@field periods number[]? Starts and ends of calendar periods.
---@field first number The first lock, or a slot's idle time.
---@field longest number The longest lock.
---@field party string? The id of a holder or source.
---@field used number This and the following make up the standing.
---@field held number
---@field resets number
---@field ready number
---@field mark number

local DAY = 86400 * SECOND
local LONGEST = 3660 * DAY
local REFUND, SETTLE, RENEW, CANCEL, RESET, FREE = 1, 2, 3, 4, 5, 6

--- A time whose calendar period the node did not send. The node is told, and asks again.
---@type number?
local missing

---@type fun(check: Check, time: number): number, number
local function period(check, time)
    local periods = check.periods
    if not periods then
        local start = time - time % check.window
        return start, start + check.window
    end
    for index = 1, #periods, 2 do
        if periods[index] <= time and time < periods[index + 1] then
            return periods[index], periods[index + 1]
        end
    end
    missing = missing or time
    local length = periods[2] - periods[1]
    local start = time - (time - periods[1]) % length
    return start, start + length
end

--- How far `used` and the cost are above the capacity. In this order no step leaves the exact numbers.
---@type fun(used: number, check: Check): number
local function excess_of(used, check)
    return max(0, used - check.capacity + check.cost)
end

--- The quotient and remainder of `a * b / divisor`, by long multiplication where the product is too large.
---@type fun(a: number, b: number, divisor: number): number, number
local function multiply_divide(a, b, divisor)
    if a * b < 2 ^ 52 then
        return floor(a * b / divisor), a * b % divisor
    elseif a == NEVER then
        -- A migration can bring such a level, and halving it would never end.
        return NEVER, 0
    end
    local quotient, rest, part_rest = 0, 0, math.fmod(b, divisor)
    local part = (b - part_rest) / divisor
    while a > 0 do
        if a % 2 == 1 then
            quotient, rest = quotient + part, rest + part_rest
            if rest >= divisor then
                quotient, rest = quotient + 1, rest - divisor
            end
        end
        a, part, part_rest = floor(a / 2), part * 2, part_rest * 2
        if part_rest >= divisor then
            part, part_rest = part + 1, part_rest - divisor
        end
    end
    return quotient, rest
end

local Fixed = {}

function Fixed.new(last, used)
    return { last_s = floor(last / SECOND), used = used }
end

function Fixed.decode(bytes)
    local last_s, used = read('<I4d', bytes)
    return { last_s = last_s, used = used }
end

function Fixed.encode(self)
    return pack('<I4d', self.last_s, self.used)
end

function Fixed.usage(self)
    return self.last_s * SECOND, self.used
end

function Fixed.look(self, check, now)
    local last = self.last_s * SECOND
    local start, stop = period(check, max(now, last))
    local used = last >= start and self.used or 0
    check.used, check.resets, check.mark = used, stop, stop
    check.ready = excess_of(used, check) > 0 and stop or 0
end

function Fixed.charge(self, check, now)
    check.used = min(MOST, check.used + check.cost)
    self.used, self.last_s = check.used, max(self.last_s, floor(now / SECOND))
end

function Fixed.finish(self, check, ending)
    if (ending == REFUND or ending == CANCEL) and self.last_s * SECOND < check.mark then
        self.used = max(0, self.used - check.cost)
    end
end

-- The log stays packed, as times and costs, since a call needs only its ends.
local Sliding = {}
local ENTRY, EXACT_ENTRIES = 16, 100

function Sliding.new(last, used)
    return { total = used, dropped = 0, log = used > 0 and pack('<dd', last, used) or '' }
end

function Sliding.decode(bytes, place)
    local total, dropped, log, after = read('<ddI4c0', bytes, place)
    return { total = total, dropped = dropped, log = log }, after
end

function Sliding.encode(self)
    return pack('<ddI4', self.total, self.dropped, #self.log) .. self.log
end

function Sliding.usage(self)
    local log = self.log
    return log == '' and self.dropped or read('<d', log, #log - ENTRY + 1), self.total
end

function Sliding.look(self, check, now)
    now = max(now, (Sliding.usage(self)))
    local log, window, place = self.log, check.window, 1
    check.resets, check.ready = now, 0
    while place < #log do
        local at, cost = read('<dd', log, place)
        if at + window > now then
            check.resets = at + window
            break
        end
        self.total, self.dropped, place = max(0, self.total - cost), at, place + ENTRY
    end
    if place > 1 then
        self.log = sub(log, place)
    end
    local excess = excess_of(self.total, check)
    while excess > 0 and place < #log do
        local at, cost = read('<dd', log, place)
        excess, check.ready, place = excess - cost, at + window, place + ENTRY
    end
    check.used = self.total
end

function Sliding.charge(self, check, now)
    local log, cost, last = self.log, check.cost, Sliding.usage(self)
    now = max(now, last)
    local step = #log < EXACT_ENTRIES * ENTRY and 1 or max(1, floor(check.window / EXACT_ENTRIES))
    if log ~= '' and floor(last / step) == floor(now / step) then
        log, cost = sub(log, 1, -ENTRY - 1), min(MOST, cost + read('<d', log, #log - 7))
    end
    self.log, self.total = log .. pack('<dd', now, cost), min(MOST, self.total + check.cost)
    check.used, check.resets, check.mark = self.total, read('<d', self.log) + check.window, now
end

function Sliding.refund(self, cost, charged_at)
    local log = self.log
    local place = #log + 1
    while place > 1 and read('<d', log, place - ENTRY) >= charged_at do
        place = place - ENTRY
    end
    if place > #log or charged_at <= self.dropped then
        return
    end
    local at, merged = read('<dd', log, place)
    local left = merged > cost and pack('<dd', at, merged - cost) or ''
    self.log = sub(log, 1, place - 1) .. left .. sub(log, place + ENTRY)
    self.total = max(0, self.total - min(cost, merged))
end

function Sliding.finish(self, check, ending)
    if ending == REFUND or ending == CANCEL then
        Sliding.refund(self, check.cost, check.mark)
    end
end

function Sliding.lasts_until(self, check)
    return self.log == '' and 0 or Sliding.usage(self) + check.window
end

-- The level is `tokens * window + rest`, which is too large for one number.
local Bucket = {}

function Bucket.new(last, used, check)
    return { tokens = used, rest = 0, at = last, window = check.window, amount = 1 }
end

function Bucket.decode(bytes)
    local tokens, rest, at, window, amount = read('<ddddd', bytes)
    return { tokens = tokens, rest = rest, at = at, window = window, amount = amount }
end

function Bucket.encode(self)
    return pack('<ddddd', self.tokens, self.rest, self.at, self.window, self.amount)
end

function Bucket.usage(self)
    return self.at, self.rest > 0 and self.tokens + 1 or self.tokens
end

function Bucket.drained_until(self, time)
    if time <= self.at then
        return 0, 0
    elseif self.amount == NEVER then
        return NEVER, 0
    end
    return multiply_divide(time - self.at, self.amount, self.window)
end

function Bucket.drained_at(self, tokens, rest)
    if self.amount == NEVER then
        return self.at + min(1, tokens + rest)
    end
    local amount = max(1, self.amount)
    local span, left = multiply_divide(tokens, self.window, amount)
    return self.at + min(LONGEST, span + ceil((left + rest) / amount))
end

function Bucket.lower(self, tokens, rest)
    tokens, rest = self.tokens - tokens, self.rest - rest
    if rest < 0 then
        tokens, rest = tokens - 1, rest + self.window
    end
    self.tokens, self.rest = max(0, tokens), tokens < 0 and 0 or rest
end

function Bucket.lasts_until(self)
    return Bucket.drained_at(self, self.tokens, self.rest)
end

function Bucket.look(self, check, now)
    if self.window ~= check.window then
        self.tokens, self.rest, self.window = select(2, Bucket.usage(self)), 0, check.window
    end
    self.amount = check.amount
    Bucket.lower(self, Bucket.drained_until(self, now))
    self.at = max(self.at, now)
    local above = self.tokens - check.capacity + check.cost
    local fits = above < 0 or (above == 0 and self.rest == 0)
    check.ready = fits and 0 or Bucket.drained_at(self, above, self.rest)
    check.used, check.resets = select(2, Bucket.usage(self)), Bucket.lasts_until(self)
end

function Bucket.charge(self, check)
    self.tokens, check.used = min(MOST, self.tokens + check.cost), min(MOST, check.used + check.cost)
    check.resets = Bucket.lasts_until(self)
    check.mark = check.resets
end

function Bucket.finish(self, check, ending)
    if ending == REFUND or ending == CANCEL then
        local tokens, rest = Bucket.drained_until(self, check.mark)
        Bucket.lower(self, min(tokens, check.cost), tokens < check.cost and rest or 0)
    end
end
