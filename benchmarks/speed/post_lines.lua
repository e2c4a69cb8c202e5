-- For wrk: posts the lines of a file in turn, and pauses up to the given milliseconds between them.
local requests, index, max_delay = {}, 0, 0

function init(arguments)
  local headers = { ["Content-Type"] = "application/json" }
  for line in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, headers, line)
  end
  max_delay = tonumber(arguments[2])
  if max_delay == 0 then delay = nil end
end

function request()
  index = index % #requests + 1
  return requests[index]
end

function delay()
  return math.random() * max_delay
end

function done(summary, latency)
  local errors = summary.errors
  local error_count = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.duration, latency:percentile(99), error_count)
end
