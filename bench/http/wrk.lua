-- Asks for random numbers below args[2] in the path format args[1], and ends with a line of JSON.
local requests = {}

function init(args)
    for n = 1, tonumber(args[2]) do
        requests[n] = wrk.format("GET", string.format(args[1], n - 1))
    end
end

function request()
    return requests[math.random(#requests)]
end

function done(summary, latency)
    local e = summary.errors
    print(string.format('{"Requests":%d,"Micros":%d,"Errors":%d,"P50":%d,"P99":%d}',
        summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout,
        latency:percentile(50), latency:percentile(99)))
end
