"""Choose a worker's HTTP protocol class. uvicorn imports this module, which runs the self-test."""

import logging
from typing import Any

from app.logs import describe_exception, log_event
from app.processes import gc_paused


def _choose_protocol() -> Any:
    """Return our protocol if it passes the self-test, and otherwise uvicorn's h11 protocol.

    Unlike uvicorn's default parser, h11 keeps the body of a request that offers an upgrade.
    """
    with gc_paused():
        from app.main import app
    try:
        from app.connections.protocol import GuardedProtocol
        from app.server.self_test import check_protocol

        protocol = GuardedProtocol
        if app.use_fast_path:
            from app.fastpath.protocol import FastPathProtocol

            protocol = FastPathProtocol
        check_protocol(protocol, app.use_fast_path)
    except Exception as error:
        from uvicorn.protocols.http.h11_impl import H11Protocol

        effect = "Serving with stock uvicorn, which is slower and lacks the limits on connections."
        details = describe_exception(error)
        log_event("fast_path_disabled", logging.WARNING, message=effect, **details)
        return H11Protocol
    return protocol


HTTPProtocol = _choose_protocol()
