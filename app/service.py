"""The state of one worker process: its models, its job queue and its metrics."""

import logging

from app.jobs.queue import JobQueue
from app.jobs.runner import JobRunner
from app.jobs.store import JobStore
from app.logs import log_event, log_requests
from app.monitoring.metrics import Metrics
from app.periodic import PeriodicTask
from app.serving.dispatcher import Dispatcher
from app.serving.model_cache import ModelCache
from app.settings import Settings
from fm_core.errors import FMError
from fm_core.storage.permissions import make_private_folder
from fm_core.storage.registry import Registry

TASK_INTERVAL = 0.2
"""The seconds between runs of the background tasks."""
_REQUESTS_PER_BATCH = 250
"""Counting and logging many more requests than this at once would delay the next ones."""


def _repair(registry: Registry) -> None:
    """Repair the registry's state if it is damaged. Scoring works even if this fails."""
    try:
        make_private_folder(registry.folder.parent)
        if problem := registry.state.read().problem:
            log_event("registry_unreadable", logging.ERROR, reason=problem)
        registry.repair()
    except (FMError, OSError) as error:
        log_event("registry_not_writable", logging.ERROR, reason=str(error))


class Service:
    """Everything that the routes call. Creating it starts the background threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings.home, settings.keep_versions)
        _repair(self.registry)
        self.models = ModelCache(self.registry, settings)
        self.metrics = Metrics(settings.home)
        self.dispatcher = Dispatcher(settings, self.models, self.metrics)
        self.jobs = JobStore(settings)
        self._runner = JobRunner(settings, self.jobs, self.models, self.metrics)
        self.queue = JobQueue(settings, self.jobs, self.registry, self._runner)
        self._counting = PeriodicTask(self._count_requests, TASK_INTERVAL)
        self._flushing = PeriodicTask(self.flush, TASK_INTERVAL)
        self._refreshing = PeriodicTask(self.models.refresh, TASK_INTERVAL)

    def close(self) -> None:
        for task in (self._runner.task, self._refreshing, self._flushing, self._counting):
            task.stop()
        self.dispatcher.close()
        self._flushing.run_once()

    def flush(self) -> None:
        """Count and log the finished requests, and save the counters for the other workers."""
        self._count_requests()
        self.metrics.save()

    def _count_requests(self) -> None:
        """Count and log the finished requests. Under load this runs more often."""
        requests = self.metrics.aggregate()
        if self.settings.access_log:
            log_requests(requests)
        interval = self._counting.interval
        ideal = interval * _REQUESTS_PER_BATCH / max(len(requests), 1)
        self._counting.interval = min(ideal, 2 * interval, TASK_INTERVAL)
