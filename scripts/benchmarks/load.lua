-- wrk's script: sends the requests of a file in turn, and prints what came back as one line of JSON.
-- Arguments: the file, in which each request follows a line with its length; then "tally" to count each
-- status, which slows wrk down and so is off in timed rounds.

local requests, position, threads = {}, 0, {}
-- Where the first request has this mark, each one that is sent gets a new number of the same length there.
local SERIAL, serial, has_serial = "<serial>........", 0, false
statuses = {}

function setup(thread)
    table.insert(threads, thread)
end

function init(arguments)
    local file = assert(io.open(arguments[1], "rb"))
    for length in file:lines() do
        table.insert(requests, file:read(tonumber(length)))
    end
    has_serial = requests[1]:find(SERIAL, 1, true) ~= nil
    serial = os.time() % 1e6 * 1e7
    if arguments[2] == "tally" then
        function response(status)
            statuses[status] = (statuses[status] or 0) + 1
        end
    end
end

function request()
    position = position % #requests + 1
    if has_serial then
        serial = serial + 1
        return (requests[position]:gsub(SERIAL, string.format("%016.0f", serial), 1))
    end
    return requests[position]
end

function done(summary, latency)
    local errors, tally = summary.errors, {}
    for status, count in pairs(threads[1]:get("statuses")) do
        table.insert(tally, string.format('"%d":%d', status, count))
    end
    print(string.format(
        '{"answers":%d,"above_399":%d,"broken":%d,"duration_us":%d,"p50_us":%d,"p99_us":%d,"statuses":{%s}}',
        summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
        summary.duration, latency:percentile(50), latency:percentile(99), table.concat(tally, ",")))
end
