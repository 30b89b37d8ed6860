"""HTTP written by hand on a socket, for what a polite client library will not do."""

import json
import re
import socket
import time
from typing import NamedTuple


def post(route, body, headers=""):
    head = f"POST {route} HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


class Reply(NamedTuple):
    status: int
    head: str
    json: object


class SocketClient(socket.socket):
    def __init__(self, server):
        super().__init__()
        self.settimeout(120)
        self.connect(("127.0.0.1", server.port))
        self._replies = self.makefile("rb")

    def close(self):
        self._replies.close()
        super().close()

    def ask(self, *pieces):
        for number, piece in enumerate(pieces):
            time.sleep(0.02 * bool(number))  # so that the pieces arrive apart
            self.sendall(piece)
        return self.reply()

    def reply(self):
        head = ""
        while (line := self._replies.readline()) != b"\r\n":
            assert line, "The connection was closed."
            head += line.decode()
        body = self._replies.read(int(re.search(r"content-length: (\d+)", head)[1]))
        return Reply(int(head.split()[1]), head, json.loads(body) if "json" in head else body)

    def read_until_closed(self):
        try:
            return self._replies.read()
        except ConnectionResetError:
            return b""
