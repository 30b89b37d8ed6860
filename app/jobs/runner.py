"""Runs the queued jobs, one at a time across all the workers that share FM_HOME.

Whoever holds the runner's file lock runs jobs, and its child inherits the lock. So when the lock
is free, no child is alive, and a job that still reads `running` was interrupted.
"""

import fcntl
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import threading
from contextlib import suppress
from typing import IO, Any

from app.errors import APIError
from app.jobs.files import inside
from app.jobs.folders import JobFolders, open_lock
from app.jobs.publishing import result_of
from app.jobs.stall_detector import StallDetector
from app.jobs.store import JobRecord, JobStatus, JobStore
from app.monitoring.logs import PeriodicTask, log
from app.monitoring.metrics import Metrics
from app.processes import child_command
from app.serving.model_cache import ModelCache
from app.settings import Settings
from fm_core.errors import FMError
from fm_core.storage.registry import Registry

_IDLE_POLL = 1.0  # seconds between looks for jobs that another worker accepted
_BUSY_POLL = 0.2  # seconds between progress reports, and looks for a cancellation


class JobRunner:
    def __init__(
        self, settings: Settings, store: JobStore, folders: JobFolders, registry: Registry,
        models: ModelCache, metrics: Metrics,
    ) -> None:  # fmt: skip
        self._settings, self._store, self._folders = settings, store, folders
        self._registry, self._models, self._metrics = registry, models, metrics
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._loop, name="jobs", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._thread.join()

    def _loop(self) -> None:
        chore = PeriodicTask(self._run_queue)  # if the disk is full, say, the job stays stored
        while not self._stopping.is_set():
            self._wake.clear()
            chore.attempt()
            self._wake.wait(_IDLE_POLL)

    def _run_queue(self) -> None:
        with open_lock(self._settings.home / "runner.lock") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            while not self._stopping.is_set() and (jobs := self._store.active()):
                for job in jobs:
                    self._folders.make_private(job.job_id)
                self._advance(jobs[0], lock)
            self._folders.sweep(self._store)

    def _advance(self, job: JobRecord, lock: IO[bytes]) -> None:
        if job.status == "running":
            error = f"The service ended during each of {job.attempts} attempts to run this job."
            if self._settle(job, error if job.attempts >= self._settings.max_attempts else None):
                return
        if self._store.start(job.job_id):
            log("job_started", job_id=job.job_id, model=job.model)
            try:
                error = self._train(job, lock)
            except (FMError, APIError, OSError) as failure:
                error = str(failure)
            if not self._settle(job, None if self._stopping.is_set() else error):
                self._store.requeue(job.job_id)

    def _settle(self, job: JobRecord, error: str | None) -> bool:
        """End a job whose child is gone, unless it is to run again. The registry is the truth."""
        status: JobStatus
        result = None
        if published := self._registry.published_by(job.job_id):
            try:
                status, result, error = "succeeded", self._result(*published), None
            except FMError as failure:
                status, error = "failed", str(failure)
        elif self._store.get(job.job_id).cancelling:
            status, error = "cancelled", None
        elif error:
            status = "failed"
            for folder in (self._folders.root / job.job_id, self._settings.data_dir.resolve()):
                error = error.replace(f"{folder}{os.sep}", "").encode(errors="replace").decode()
        else:
            return False
        self._folders.remove(job.job_id)
        self._metrics.job_ended(status)
        self._store.finish(job.job_id, status, result, error)
        log("job_ended", job_id=job.job_id, model=job.model, status=status)
        return True

    def _result(self, name: str, version: int) -> dict[str, Any]:
        self._models.follow()
        return result_of(self._registry, name, version, self._registry.open(name, version))

    def _order(self, job: JobRecord) -> dict[str, Any]:
        folder, work = self._folders.root / job.job_id, job.work
        if work.source == "path":  # checked again, as a link may have changed while the job waited
            files = [path for name in work.files for path in inside(self._settings.data_dir, name)]
        else:
            files = [folder / name for name in work.files]
        scratch = folder / ".scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(0o700, parents=True)
        cluster = self._settings.cluster if work.options.get("cluster", True) else None
        places = {"files": files, "scratch": scratch, "home": self._settings.home}
        options = work.options | {"cluster": cluster}
        about = {"job_id": job.job_id, "heartbeat_seconds": self._settings.job_timeout / 4}
        about["keep_versions"] = self._settings.keep_versions
        return work.model_dump() | places | about | {"options": options}

    def _train(self, job: JobRecord, lock: IO[bytes]) -> str:
        """Run the child to its end. Returns the reason to give if it stored no version."""
        order, said = self._order(job), dict[str, Any]()
        niceness, scratch = str(self._settings.job_niceness), str(order["scratch"])
        with subprocess.Popen(
            **child_command("app.jobs.train_process", niceness, TMPDIR=scratch),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # libraries' warnings may quote the data
            pass_fds=[lock.fileno()],
            process_group=0,  # not a session, which Linux would give a full share of the CPU
        ) as child:
            activity = StallDetector(child.pid, self._settings.job_timeout)
            listener = threading.Thread(
                target=_converse, args=(child, order, said, activity), daemon=True
            )
            listener.start()
            try:
                if self._watch(job, listener, said, activity):
                    log("job_stalled", level="error", job_id=job.job_id)
                    return _cause_of_stall(activity, self._settings.job_timeout, order)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
                listener.join()
        if "fault" in said:
            log("job_fault", level="error", job_id=job.job_id, **said["fault"])
        elif child.returncode not in (0, -signal.SIGKILL):
            log("job_fault", level="error", job_id=job.job_id, exit_status=child.returncode)
        if child.returncode == -signal.SIGTERM:
            self._stopping.wait(
                1
            )  # a supervisor may be stopping us all, and the job is not at fault
        return said.get("error") or _cause_of_death(child.returncode)

    def _watch(
        self,
        job: JobRecord,
        listener: threading.Thread,
        said: dict[str, Any],
        activity: StallDetector,
    ) -> bool:
        """Follow the child until it ends or is to be ended. True if that is because it stalled."""
        while listener.is_alive() and not self._stopping.is_set():
            if activity.is_stalled():
                return True
            listener.join(_BUSY_POLL)
            with suppress(sqlite3.OperationalError):  # no reason to throw a long fit away
                if progress := said.pop("progress", None):
                    self._store.report(job.job_id, progress)
                if self._store.get(job.job_id).cancelling:
                    break
        return False


def _converse(
    child: subprocess.Popen[bytes],
    order: dict[str, Any],
    said: dict[str, Any],
    activity: StallDetector,
) -> None:
    """Send the order and read the reports. A stalled child can block either."""
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError):  # it is already dead, and its exit status says why
        os.write(child.stdin.fileno(), f"{json.dumps(order, default=str)}\n".encode())
    for line in child.stdout:
        if line.endswith(b"\n"):  # a kill may cut the last one short
            said.update(json.loads(line))
            activity.note_report()


def _cause_of_stall(activity: StallDetector, timeout: float, order: dict[str, Any]) -> str:
    if activity.is_suspended():
        cause = "Its process was suspended."
    elif cluster := order["options"]["cluster"]:
        cause = f"Check that the Dask scheduler at {cluster} answers, and has workers that run."
    else:
        cause = "Its process was blocked, perhaps on a lock or on a file that never answers."
    return f"Training made no progress for {timeout:g} s (FM_JOB_TIMEOUT). {cause}"


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return (
            "Training was killed by SIGKILL, which usually means that the machine ran out of "
            "memory. Set `memory` to a budget that it has."
        )
    if code < 0:
        return f"Training was killed by signal {-code} ({signal.strsignal(-code)})."
    return f"Training ended with status {code} and stored no model."
