"""Slow, silent and numerous connections leave the server answering."""

import asyncio
import json
import resource
import socket
from contextlib import ExitStack, suppress

import pytest
import uvloop
from service_kit import ROW, eventually, predict
from socket_kit import SocketClient, post

from app.connections.acceptor import Acceptor

ONE_ROW = post("/predict", json.dumps({"features": ROW}).encode())
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture
def published(registry, shop_model):
    registry.publish(shop_model)


def test_pipelined_requests_are_all_answered_in_order(serve, published):
    with SocketClient(serve()) as caller:
        named = [
            HEALTH.replace(b"\r\n\r\n", b"\r\nX-Request-ID: %d\r\n\r\n" % n) for n in range(300)
        ]
        caller.sendall(ONE_ROW.join(named))
        replies = [caller.reply() for _ in range(599)]
    assert all("prediction" in reply.json for reply in replies[1::2])
    assert all(f"x-request-id: {n}\r\n" in reply.head for n, reply in enumerate(replies[::2]))


def answered_connection(server):
    """A connection that has had one answer, or None if a pause made its request too late."""
    caller = SocketClient(server)
    with suppress(AssertionError, ConnectionError):
        if caller.ask(ONE_ROW).status == 200:
            return caller
    return caller.close()


def test_stalled_connections_are_closed_and_idle_ones_are_kept_for_longer(serve, published):
    server = serve(client_timeout=0.4, keep_alive_seconds=6000)
    refused_early = post("/nowhere", b"x" * 100)[:-50]
    with ExitStack() as stack:
        idle = stack.enter_context(eventually(lambda: answered_connection(server)))
        stalled = [stack.enter_context(SocketClient(server)) for _ in range(5)]
        starts = b"", b"\r\n", ONE_ROW[:20], ONE_ROW[:-5], refused_early
        for caller, start in zip(stalled, starts, strict=True):
            caller.sendall(start)
        with SocketClient(server) as trickling, pytest.raises(ConnectionError):
            trickling.sendall(post("/predict", b" " * 100_000)[:-100_000])
            eventually(lambda: trickling.sendall(b" "))
        assert not any(b"200 OK" in caller.read_until_closed() for caller in stalled)
        assert idle.ask(ONE_ROW).status == 200


def test_idle_connections_are_closed_in_the_end(serve, published):
    with SocketClient(serve(client_timeout=600, keep_alive_seconds=1)) as idle:
        assert idle.ask(ONE_ROW).status == 200
        assert idle.read_until_closed() == b""


def test_endless_headers_are_refused(serve):
    with SocketClient(serve()) as caller:
        with suppress(ConnectionError):
            caller.sendall(b"GET /health HTTP/1.1\r\nX-Long: " + b"x" * 100_000)
        assert caller.reply().status == 400


def test_silent_connections_cannot_use_up_the_descriptors(serve, published):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    server = serve(preexec_fn=limit, client_timeout=600)
    with ExitStack() as stack:
        for number in range(600):
            stack.enter_context(SocketClient(server)).sendall(ONE_ROW[: (0, 20, -5)[number % 3]])
        assert SocketClient(server).ask(HEALTH).status == 200
        assert predict(server.client, version=1)["version"] == 1


def test_a_burst_of_connections_is_accepted_in_a_few_iterations():
    async def iterations_to_accept(count):
        accepted, loop = [], asyncio.get_running_loop()

        class Counted(asyncio.Protocol):
            def connection_made(self, transport):
                accepted.append(transport)
                acceptor.accept_waiting(Counted)

        with ExitStack() as stack:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=count))
            acceptor = Acceptor(listener)
            for _ in range(count):
                stack.enter_context(socket.create_connection(listener.getsockname()))
            stack.callback((await loop.create_server(Counted, sock=listener)).close)
            iterations = 0
            while len(accepted) < count:
                await asyncio.sleep(0)
                iterations += 1
            for transport in accepted:
                transport.close()
            return iterations

    assert uvloop.run(iterations_to_accept(100)) < 20
