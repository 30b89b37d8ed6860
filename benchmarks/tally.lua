-- For wrk: post one body, then print each different response with its count, and the failures.
local threads = {}

function setup(thread)
  threads[#threads + 1] = thread
end

function init(arguments)
  wrk.method, wrk.body, counts = "POST", arguments[1], {}
end

-- In milliseconds. Without a pause, a small machine has no time left for a low-priority fit.
function delay()
  return 2
end

function response(status, headers, body)
  counts[body] = (counts[body] or 0) + 1
end

function done(summary)
  for _, thread in ipairs(threads) do
    for body, count in pairs(thread:get("counts")) do
      print(string.format('{"count": %d, "answer": %s}', count, body))
    end
  end
  local errors = summary.errors
  print(errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
