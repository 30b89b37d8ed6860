"""Preview or import an upload in a child process, while its request waits.

A child can be ended when the request's time is up, and it takes no worker with it when a library
crashes on a damaged file.
"""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from app.errors import APIError, to_api_error
from app.jobs.folders import JobFolders
from app.monitoring.logs import fault, log
from app.processes import child_command
from app.serving.admission import overloaded
from fm_core.errors import DataError

MOST_AT_ONCE = 4  # in each worker
_POLL = 0.1  # seconds
_slots = threading.BoundedSemaphore(MOST_AT_ONCE)


async def run_on_upload(
    folders: JobFolders, upload: tuple[str, BinaryIO], task: str, /, **arguments: Any
) -> dict[str, Any]:
    """The result of the task `preview` or `import`. Cancelling this call ends the child."""
    abandoned = threading.Event()

    def run() -> dict[str, Any]:
        if not _slots.acquire(blocking=False):
            raise overloaded()
        try:
            with folders.holding(*upload) as path:
                return _run_child(task, path, arguments, abandoned)
        finally:
            _slots.release()

    try:
        return await asyncio.to_thread(run)
    finally:
        abandoned.set()


def _run_child(
    task: str, path: Path, arguments: dict[str, Any], abandoned: threading.Event
) -> dict[str, Any]:
    order, output = path.with_name(".order.json"), None
    order.write_text(json.dumps(arguments))
    with subprocess.Popen(
        **child_command(__name__, task, str(path), str(order), TMPDIR=str(path.parent)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # libraries' warnings may quote the data
    ) as child:
        while output is None and not abandoned.is_set():
            with suppress(subprocess.TimeoutExpired):
                output, _ = child.communicate(timeout=_POLL)
        child.kill()
    answer = json.loads(output) if output and not child.returncode else {}
    if "result" in answer:
        return dict(answer["result"])
    if "refusal" in answer:
        raise APIError(*answer["refusal"])
    if "fault" in answer:
        log(f"{task}_fault", level="error", **answer["fault"])
    raise DataError(f"{path.name} cannot be read.")


def _preview(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    from app.jobs.preview import preview_file
    from fm_core.options import Options

    return preview_file(path, Options.model_validate(options))


def _import(path: Path, home: str, **options: Any) -> dict[str, Any]:
    from app.jobs.publishing import import_version
    from fm_core.storage.registry import Registry

    return import_version(Registry(home), path, **options)


def _answer(task: str, path: Path, order: Path) -> dict[str, Any]:
    tasks: dict[str, Any] = {"preview": _preview, "import": _import}
    try:
        return {"result": tasks[task](path, **json.loads(order.read_text()))}
    except Exception as error:
        if refusal := to_api_error(error):
            message = str(refusal).replace(f"{path.parent}/", "")
            return {"refusal": [refusal.status, refusal.code, message]}
        return {"fault": fault(error)}


if __name__ == "__main__":
    json.dump(_answer(sys.argv[1], *map(Path, sys.argv[2:])), sys.stdout, default=float)
