"""The protocol that a worker runs. uvicorn imports it from here, which runs the self-test."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from app.monitoring.logs import fault, log
from app.processes import quick_imports
from app.settings import Settings


def _select() -> Any:
    try:
        with quick_imports():
            from app.fastpath import self_test
            from app.fastpath.protocol import FastPathProtocol

        with ThreadPoolExecutor(1) as thread:  # this one may already run an event loop
            thread.submit(self_test.check, FastPathProtocol, Settings()).result()
    except Exception as error:
        effect = "Serving with stock uvicorn, which is slower and lacks the limits on connections."
        log("fast_path_disabled", level="warning", message=effect, **fault(error))
        # Unlike uvicorn's default parser, h11 keeps the body of a request that offers an upgrade.
        from uvicorn.protocols.http.h11_impl import H11Protocol

        return H11Protocol
    return FastPathProtocol


Protocol = _select()
