"""The process that trains. It reads one order from stdin, and reports JSON lines on stdout."""

import json
import math
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from app.processes import quick_imports


def _die_with_parent() -> None:
    """The parent holds the other end of stdin, so it closes however the parent ends."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _train(order: dict[str, Any], tell: Any) -> None:
    with quick_imports():
        import fm_core.training  # noqa: F401
        from app.jobs.publishing import train_version
        from fm_core.progress import Heartbeat, Progress, heartbeat
        from fm_core.storage.registry import Registry

    def report(progress: Progress) -> None:
        loss = progress.loss if progress.loss is not None and math.isfinite(progress.loss) else None
        tell(progress=progress._replace(loss=loss)._asdict())

    heartbeat.set(Heartbeat(lambda: tell(alive=True), order["heartbeat_seconds"]))
    source = files = list(map(Path, order["files"]))
    if order["source"] == "rows":
        source = json.loads(files[0].read_bytes())["rows"]
    train_version(
        Registry(order["home"], order["keep_versions"]),
        source,
        order["options"],
        report,
        base=order["base"],
        scratch=Path(order["scratch"]),
        job_id=order["job_id"],
    )


def main() -> None:
    os.nice(int(sys.argv[1]))  # first, because threads inherit it and importing is work too
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not mix with the reports
    lock = threading.Lock()

    def tell(**message: Any) -> None:
        with lock:
            reports.write(f"{json.dumps(message, default=float)}\n")

    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_die_with_parent, daemon=True).start()

    from app.monitoring.logs import fault
    from fm_core.errors import FMError

    try:
        _train(order, tell)
    except FMError as error:
        tell(error=str(error))
    except MemoryError:
        tell(error="Training ran out of memory. Set `memory` to a budget that the machine has.")
    except OSError as error:
        tell(error=f"Training could not use a file: {error.strerror or error}.")
    except BaseException as error:  # a panic in a compiled library is no Exception
        tell(error=f"Training failed with {type(error).__name__}: {error}", fault=fault(error))
    os._exit(0)  # everything is on disk, and tearing the interpreter down would delay the result


if __name__ == "__main__":
    main()
