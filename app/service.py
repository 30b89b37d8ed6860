"""The parts of one worker, joined together."""

import threading
from collections.abc import Callable

from app.api.auth import Authorizer, admin_key
from app.jobs.folders import JobFolders
from app.jobs.queue import JobQueue
from app.jobs.runner import JobRunner
from app.jobs.store import JobStore
from app.monitoring.logs import PeriodicTask, log, log_requests
from app.monitoring.metrics import Metrics
from app.serving.dispatcher import Dispatcher
from app.serving.model_cache import LoadedModel, ModelCache
from app.settings import Settings
from fm_core.errors import FMError
from fm_core.storage.permissions import make_private_folder
from fm_core.storage.registry import Registry

TICK = 0.2  # seconds between the background chores
_TALLY_BATCH = 250  # requests; counting and logging many more at once would delay the next ones


def _repair(registry: Registry) -> None:
    """Mend what can be mended at the start. Scoring goes on without it."""
    try:
        make_private_folder(registry.folder.parent)
        if problem := registry.state.read().problem:
            log("registry_unreadable", level="error", reason=problem)
        registry.repair()
    except (FMError, OSError) as error:
        log("registry_not_writable", level="error", reason=str(error))


def _store_admin_key(settings: Settings) -> None:
    """Make the key exist from the first start."""
    try:
        admin_key(settings)
    except OSError as error:
        reason = f"admin.key cannot be used: {error.strerror}. Set FM_ADMIN_KEY for admin routes."
        log("admin_key_unavailable", level="error", reason=reason)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.access = Authorizer(settings)
        self.registry = Registry(settings.home, settings.keep_versions)
        _repair(self.registry)
        _store_admin_key(settings)
        self.models = ModelCache(self.registry, settings)
        self.metrics = Metrics(settings.home)
        self.dispatcher = Dispatcher(settings, self.models, self.metrics)
        self.folders, self.jobs = JobFolders(settings.home), JobStore(settings)
        shared = settings, self.jobs, self.folders, self.registry
        self._runner = JobRunner(*shared, self.models, self.metrics)
        self.queue = JobQueue(*shared, self._runner)
        self._closing = threading.Event()
        self._tally_wait = TICK
        self._threads = [
            self._repeat(self.models.follow),
            self._repeat(self.flush),
            self._repeat(self._tally, lambda: self._tally_wait),
        ]

    def close(self) -> None:
        self._closing.set()
        self._runner.stop()
        for thread in self._threads:
            thread.join()
        self.dispatcher.close()
        PeriodicTask(self.flush).attempt()

    def flush(self) -> None:
        self._tally()
        self.metrics.save()

    def _tally(self) -> None:
        requests = self.metrics.tally()
        if self.settings.access_log:
            log_requests(requests)
        wait = self._tally_wait * _TALLY_BATCH / max(len(requests), 1)
        self._tally_wait = min(wait, 2 * self._tally_wait, TICK)

    def _repeat(
        self, work: Callable[[], None], seconds: Callable[[], float] = lambda: TICK
    ) -> threading.Thread:
        def loop() -> None:
            chore = PeriodicTask(work)
            while not self._closing.wait(seconds()):
                chore.attempt()

        thread = threading.Thread(target=loop, name=work.__name__, daemon=True)
        thread.start()
        return thread

    def loaded(self, name: str | None, version: int | None) -> LoadedModel:
        return self.models.get_cached(name, version) or self.models.get(name, version)
