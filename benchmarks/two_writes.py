"""Load a server as wrk does, but write each head and body apart, as Python's http.client does.

The arguments are the port, the connections, the seconds, a file of bodies, and the head of a
request up to the value of its X-Request-ID. It prints what rotate.lua prints.
"""

import json
import re
import select
import socket
import sys
from pathlib import Path
from time import perf_counter

_find_length = re.compile(rb"content-length: (\d+).*?\r\n\r\n", re.DOTALL).search


def main(port: int, n_connections: int, seconds: int, bodies: list[bytes], head: bytes) -> None:
    head += b"%d\r\nContent-Length: %d\r\n\r\n"
    poller, sockets = select.epoll(), {}
    for _ in range(n_connections):
        connection = socket.create_connection(("127.0.0.1", port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        poller.register(connection, select.EPOLLIN)
        sockets[connection.fileno()] = connection
    received, sent_at = dict.fromkeys(sockets, b""), dict.fromkeys(sockets, 0.0)
    latencies, count, failed = [], 0, 0

    def send(number: int) -> None:
        nonlocal count
        body, count = bodies[count % len(bodies)], count + 1
        received[number], sent_at[number] = b"", perf_counter()
        sockets[number].sendall(head % (count, len(body)))
        sockets[number].sendall(body)

    start = perf_counter()
    for number in sockets:
        send(number)
    while (elapsed := perf_counter() - start) < seconds:
        for number, _ in poller.poll(1):
            if not (data := sockets[number].recv(1 << 16)):
                raise ConnectionError("The server closed a connection.")
            reply = received[number] = received[number] + data
            if (found := _find_length(reply)) and len(reply) == found.end() + int(found[1]):
                latencies.append(perf_counter() - sent_at[number])
                failed += not reply.startswith(b"HTTP/1.1 200")
                send(number)
    p99 = sorted(latencies)[int(0.99 * len(latencies))]
    print(json.dumps({"rate": len(latencies) / elapsed, "p99": p99, "failed": failed}))


if __name__ == "__main__":
    port, n_connections, seconds = map(int, sys.argv[1:4])
    lines = Path(sys.argv[4]).read_bytes().splitlines()
    main(port, n_connections, seconds, lines, sys.argv[5].encode())
