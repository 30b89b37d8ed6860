"""Preview or import an upload in a child process, while its request waits.

A child can be ended when the request's time is up. And if a library crashes on a damaged file, the
worker survives. This module is also the child's program.
"""

import asyncio
import json
import logging
import sys
import threading
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired
from typing import Any, BinaryIO

from app.errors import APIError, overloaded, to_api_error
from app.jobs.folders import JobFolders
from app.jobs.publishing import import_version
from app.logs import describe_exception, log_event
from app.processes import start_child
from fm_core.errors import DataError
from fm_core.options import Options
from fm_core.storage.registry import Registry

MAX_CONCURRENT = 4
"""The most children that one worker runs at once."""
_POLL_SECONDS = 0.1
_slots = threading.BoundedSemaphore(MAX_CONCURRENT)


async def run_on_upload(
    folders: JobFolders, upload: tuple[str, BinaryIO], task: str, /, **arguments: Any
) -> dict[str, Any]:
    """Run the task `preview` or `import` and return its result. Cancelling ends the child."""
    cancelled = threading.Event()

    def run() -> dict[str, Any]:
        if not _slots.acquire(blocking=False):
            raise overloaded()
        try:
            with folders.temporary_upload(*upload) as path:
                return _run_child(task, path, arguments, cancelled)
        finally:
            _slots.release()

    try:
        return await asyncio.to_thread(run)
    finally:
        cancelled.set()


def _run_child(
    task: str, path: Path, arguments: dict[str, Any], cancelled: threading.Event
) -> dict[str, Any]:
    arguments_path, output = path.with_name(".order.json"), None
    arguments_path.write_text(json.dumps(arguments))
    child = start_child(__name__, task, path, arguments_path, tmpdir=path.parent, stdin=DEVNULL)
    with child:
        while output is None and not cancelled.is_set():
            with suppress(TimeoutExpired):
                output, _ = child.communicate(timeout=_POLL_SECONDS)
        child.kill()
    answer = json.loads(output) if output and not child.returncode else {}
    if "result" in answer:
        return dict(answer["result"])
    if "error" in answer:
        raise APIError(*answer["error"])
    if "fault" in answer:
        log_event(f"{task}_fault", logging.ERROR, **answer["fault"])
    raise DataError(f"{path.name} cannot be read.")


def _run_task(task: str, path: Path, arguments_path: Path) -> dict[str, Any]:
    """Run in the child. Return a `result`, an expected `error`, or an unexpected `fault`."""
    arguments = json.loads(arguments_path.read_text())
    try:
        if task == "import":
            return {"result": import_version(Registry(arguments.pop("home")), path, **arguments)}
        from app.jobs.preview import preview_file  # A worker need not import the file readers.

        return {"result": preview_file(path, Options.model_validate(arguments["options"]))}
    except Exception as error:
        if api_error := to_api_error(error):
            message = str(api_error).replace(f"{path.parent}/", "")
            return {"error": [api_error.status, api_error.code, message]}
        return {"fault": describe_exception(error)}


if __name__ == "__main__":
    json.dump(_run_task(sys.argv[1], *map(Path, sys.argv[2:])), sys.stdout, default=float)
