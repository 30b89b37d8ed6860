-- For wrk: post each line of a file in turn, then print the result as JSON.
-- The second argument is the head of a request, up to the value of its X-Request-ID.
local endings, head, count = {}, nil, 0

function init(arguments)
  head = arguments[2]
  for body in io.lines(arguments[1]) do
    endings[#endings + 1] = "\r\nContent-Length: " .. #body .. "\r\n\r\n" .. body
  end
end

function request()
  count = count + 1
  return head .. count .. endings[count % #endings + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"rate": %f, "p99": %f, "failed": %d}',
    summary.requests / summary.duration * 1e6,
    latency:percentile(99) / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
