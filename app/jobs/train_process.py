"""The child process that trains one job.

It reads the job as one line of JSON from standard input, and writes reports as JSON lines to
standard output. `app.jobs.supervisor` is at the other end of both.
"""

import json
import math
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from app.processes import gc_paused


def _exit_with_parent() -> None:
    """Kill this process group when standard input closes, as it does however the parent ends."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _train(job: dict[str, Any], send: Any) -> None:
    with gc_paused():
        import fm_core.training  # noqa: F401
        from app.jobs.publishing import train_version
        from fm_core.progress import Heartbeat, Progress, heartbeat
        from fm_core.storage.registry import Registry

    def report(progress: Progress) -> None:
        loss = progress.loss if progress.loss is not None and math.isfinite(progress.loss) else None
        send(progress=progress._replace(loss=loss)._asdict())

    heartbeat.set(Heartbeat(lambda: send(alive=True), job["heartbeat_seconds"]))
    source = files = list(map(Path, job["files"]))
    if job["source"] == "rows":
        source = json.loads(files[0].read_bytes())["rows"]
    registry, scratch = Registry(job["home"], job["keep_versions"]), Path(job["scratch"])
    train_version(
        registry,
        source,
        job["options"],
        report,
        base=job["base"],
        validation_data=list(map(Path, job["validation_files"])) or None,
        scratch=scratch,
        job_id=job["job_id"],
    )


def main() -> None:
    """Train, and report any failure.

    The priority is lowered first, because threads inherit it and importing is work too. The process
    ends with `os._exit`, since tearing the interpreter down would only delay the result.
    """
    os.nice(int(sys.argv[1]))
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a library prints must not mix with the reports.
    lock = threading.Lock()

    def send(**message: Any) -> None:
        with lock:
            reports.write(f"{json.dumps(message, default=float)}\n")

    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    from app.logs import describe_exception
    from fm_core.errors import FMError

    try:
        _train(job, send)
    except FMError as error:
        send(error=str(error))
    except MemoryError:
        send(error="Training ran out of memory. Set `memory` to a budget that the machine has.")
    except OSError as error:
        send(error=f"Training could not use a file: {error.strerror or error}.")
    except BaseException as error:  # A panic in a compiled library is not an Exception.
        message = f"Training failed with {type(error).__name__}: {error}"
        send(error=message, fault=describe_exception(error))
    os._exit(0)


if __name__ == "__main__":
    main()
