"""Run the queued jobs, one at a time across all the workers that share FM_HOME.

The worker that holds the file lock `runner.lock` runs the jobs, and its child inherits the lock. So
when the lock is free no child is alive, and a job that still reads `running` was interrupted.
"""

import fcntl
import os
import shutil
from typing import IO, Any

from app.errors import APIError
from app.jobs.files import resolve_data_path
from app.jobs.publishing import version_result
from app.jobs.schemas import JobRecord, JobStatus
from app.jobs.store import JobStore
from app.logs import log_event
from app.monitoring.metrics import Metrics
from app.periodic import PeriodicTask
from app.serving.model_cache import ModelCache
from app.settings import Settings
from fm_core.errors import FMError
from fm_core.storage.permissions import open_private

_POLL_SECONDS = 1.0
"""How often to look for jobs that another worker has accepted."""


class JobRunner:
    """Runs jobs in the background. After a failure such as a full disk, a job stays stored."""

    def __init__(
        self, settings: Settings, store: JobStore, models: ModelCache, metrics: Metrics
    ) -> None:
        self._settings, self._store, self._folders = settings, store, store.folders
        self._registry, self._models, self._metrics = models.registry, models, metrics
        self.task = PeriodicTask(self._run_queued_jobs, _POLL_SECONDS)
        self.task.wake()

    def _run_queued_jobs(self) -> None:
        """Run jobs if the lock is free. Its file is opened for writing, as NFS needs for a lock."""
        with os.fdopen(open_private(self._settings.home / "runner.lock"), "r+b") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            while not self.task.stopping.is_set() and (jobs := self._store.active()):
                for job in jobs:
                    self._folders.make_private(job.job_id)
                self._run_job(jobs[0], lock)
            self._folders.remove_stale(self._store.statuses)

    def _run_job(self, job: JobRecord, lock: IO[bytes]) -> None:
        from app.jobs.supervisor import Supervisor  # Start-up need not wait for psutil.

        if job.status == "running":
            error = f"The service ended during each of {job.attempts} attempts to run this job."
            if self._finish(job, error if job.attempts >= self._settings.max_attempts else None):
                return
        if self._store.start(job.job_id):
            log_event("job_started", job_id=job.job_id, model=job.model)
            try:
                supervisor = Supervisor(self._settings, self._store, self._child_input(job))
                error = supervisor.run(lock, self.task.stopping)
            except (FMError, APIError, OSError) as failure:
                error = str(failure)
            if not self._finish(job, None if self.task.stopping.is_set() else error):
                self._store.requeue(job.job_id)

    def _finish(self, job: JobRecord, error: str | None) -> bool:
        """Record the end of a job whose child is gone, or return False if it is to run again.

        The registry decides: a job whose version is stored has succeeded, whatever `error` says.
        """
        status: JobStatus
        result = None
        if published := self._registry.published_by(job.job_id):
            try:
                status, result, error = "succeeded", self._load_result(*published), None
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
        self._metrics.record_job(status)
        self._store.finish(job.job_id, status, result, error)
        log_event("job_ended", job_id=job.job_id, model=job.model, status=status)
        return True

    def _load_result(self, name: str, version: int) -> dict[str, Any]:
        """Load the new version first, so that it serves by the time the job reads `succeeded`."""
        self._models.refresh()
        return version_result(self._registry, name, version, self._registry.open(name, version))

    def _child_input(self, job: JobRecord) -> dict[str, Any]:
        """Make an empty scratch folder, and return all that the training process needs to know.

        A path is checked again here, because a link may have changed while the job waited.
        """
        settings, folder, spec = self._settings, self._folders.root / job.job_id, job.work
        if spec.source == "path":
            files = resolve_data_path(settings.data_dir, spec.files[0])
        else:
            files = [folder / name for name in spec.files]
        validation = [folder / name for name in spec.validation_files]
        if spec.validation_path is not None:
            validation = resolve_data_path(settings.data_dir, spec.validation_path)
        scratch = folder / ".scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(0o700, parents=True)
        cluster = settings.cluster if spec.options.get("cluster", True) else None
        return spec.model_dump() | {
            "job_id": job.job_id,
            "options": spec.options | {"cluster": cluster},
            "files": files,
            "validation_files": validation,
            "scratch": scratch,
            "home": settings.home,
            "keep_versions": settings.keep_versions,
            "heartbeat_seconds": settings.job_timeout / 4,
        }
