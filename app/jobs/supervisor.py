"""Start a job's training process, relay its progress, and end it if it stalls or is cancelled."""

import json
import logging
import os
import signal
import sqlite3
import subprocess
import threading
from contextlib import suppress
from typing import IO, Any

from app.jobs.stall_detector import StallDetector
from app.jobs.store import JobStore
from app.logs import log_event
from app.processes import start_child
from app.settings import Settings

_POLL_SECONDS = 0.2
"""How often progress is stored, and a cancellation is looked for."""


class Supervisor:
    """Supervises one run of `app.jobs.train_process`, which gets `child_input` as JSON."""

    def __init__(self, settings: Settings, store: JobStore, child_input: dict[str, Any]) -> None:
        self._settings, self._store, self._input = settings, store, child_input
        self._job_id = child_input["job_id"]
        self._reports: dict[str, Any] = {}

    def run(self, lock: IO[bytes], stopping: threading.Event) -> str:
        """Run the child until it ends or `stopping` is set. The child inherits `lock`.

        Returns the error to report if the child turns out to have stored no version.
        """
        with start_child(
            "app.jobs.train_process",
            self._settings.job_niceness,
            tmpdir=self._input["scratch"],
            stdin=subprocess.PIPE,
            pass_fds=[lock.fileno()],
            process_group=0,  # Linux would give a new session a full share of the CPU.
        ) as child:
            detector = StallDetector(child.pid, self._settings.job_timeout)
            reader = threading.Thread(target=self._communicate, args=(child, detector), daemon=True)
            reader.start()
            try:
                while reader.is_alive() and not stopping.is_set():
                    if detector.is_stalled():
                        log_event("job_stalled", logging.ERROR, job_id=self._job_id)
                        return self._describe_stall(detector)
                    reader.join(_POLL_SECONDS)
                    if self._store_progress_and_check_cancelled():
                        break
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
                reader.join()
        if "fault" in self._reports:
            log_event("job_fault", logging.ERROR, job_id=self._job_id, **self._reports["fault"])
        elif child.returncode not in (0, -signal.SIGKILL):
            log_event("job_fault", logging.ERROR, job_id=self._job_id, exit_status=child.returncode)
        if child.returncode == -signal.SIGTERM:
            stopping.wait(1)  # The whole service may be stopping, and then the job is not at fault.
        return self._reports.get("error") or _describe_exit(child.returncode)

    def _communicate(self, child: subprocess.Popen[bytes], detector: StallDetector) -> None:
        """Send the input and read the reports. This has a thread, since either step may block."""
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):  # The child is already dead, and its exit status says why.
            os.write(child.stdin.fileno(), f"{json.dumps(self._input, default=str)}\n".encode())
        for line in child.stdout:
            if line.endswith(b"\n"):  # A kill may cut the last line short.
                self._reports.update(json.loads(line))
                detector.note_report()

    def _store_progress_and_check_cancelled(self) -> bool:
        """A database error is ignored here, as it is no reason to throw a long fit away."""
        with suppress(sqlite3.OperationalError):
            if progress := self._reports.pop("progress", None):
                self._store.set_progress(self._job_id, progress)
            return self._store.get(self._job_id).cancelling
        return False

    def _describe_stall(self, detector: StallDetector) -> str:
        if detector.is_suspended():
            cause = "Its process was suspended."
        elif cluster := self._input["options"]["cluster"]:
            cause = f"Check that the Dask scheduler at {cluster} answers, and has workers that run."
        else:
            cause = "Its process was blocked, perhaps on a lock or on a file that never answers."
        timeout = self._settings.job_timeout
        return f"Training made no progress for {timeout:g} s (FM_JOB_TIMEOUT). {cause}"


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return (
            "Training was killed by SIGKILL, which usually means that the machine ran out of "
            "memory. Set `memory` to a budget that it has."
        )
    if code < 0:
        return f"Training was killed by signal {-code} ({signal.strsignal(-code)})."
    return f"Training ended with status {code} and stored no model."
