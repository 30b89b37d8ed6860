"""The model versions that one worker holds in memory, kept in step with the registry.

Each request compares the stamp of the registry's state.json with the one that was seen when its
version was cached. So all workers switch at once after a promotion, with no messages between them.
"""

import logging
import math
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from app.demo import is_demo
from app.errors import APIError
from app.logs import describe_exception, log_event
from app.serving.row_schema import RowSchema
from app.settings import Settings
from fm_core.encoding.rows.from_json import json_encoder_of
from fm_core.encoding.rows.json_texts import JSONEncoder, JSONLimits
from fm_core.errors import ArtifactError, FMError
from fm_core.storage.entries import ModelEntry, select_model
from fm_core.storage.registry import Registry

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

FileStamp = tuple[int, int, int] | None
"""A file's inode, modification time and size, or None if it is missing."""
CacheKey = tuple[str | None, int | None]
"""A model's name and version as a request gives them. Either may be omitted."""

_RETRY_SECONDS = 1.0
"""The time between attempts after an error that may pass, such as a lack of descriptors."""


def _file_stamp(path: str) -> FileStamp:
    """Return the file's stamp. This runs for every request, where `Path.stat` would be too slow."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@dataclass(frozen=True)
class LoadedModel:
    """A version that is loaded and warmed up. A request uses the same one from start to end.

    `json_encoder` serves only the fast path. It is built here, since that is too slow for the
    event loop, and is None if the model has fields that it cannot read. `warm_routes` names the
    routes that have built their tables and loaded their kernels.
    """

    name: str
    version: int
    predictor: "Predictor"
    schema: RowSchema
    json_encoder: JSONEncoder | None
    path: str
    stamp: FileStamp
    warm_routes: set[str] = field(default_factory=set)


class _LoadFailure(NamedTuple):
    """Why a file could not be used. It is tried again when it changes, or at `retry_at`."""

    stamp: FileStamp
    reason: str
    retry_at: float

    @classmethod
    def from_error(cls, stamp: FileStamp, reason: str, error: Exception) -> "_LoadFailure":
        """A damaged file waits until it changes. Any other error is soon tried again."""
        is_damage = isinstance(error, ArtifactError) and not isinstance(error.__cause__, OSError)
        return cls(stamp, reason, math.inf if is_damage else time.monotonic() + _RETRY_SECONDS)

    def still_applies(self, stamp: FileStamp) -> bool:
        return stamp == self.stamp and time.monotonic() < self.retry_at

    def repeats(self, previous: "_LoadFailure | None") -> bool:
        return previous is not None and previous.reason == self.reason


class _RegistrySnapshot(NamedTuple):
    """The models that the registry listed when state.json had this stamp."""

    stamp: FileStamp
    entries: dict[str, ModelEntry]
    failure: _LoadFailure | None = None


class ModelCache:
    """Loads versions on demand, and keeps serving from memory if their files are damaged.

    Versions that requests name by number are evicted, oldest first, past FM_MAX_LOADED_VERSIONS.
    """

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self.registry, self._settings = registry, settings
        self._state_path = str(registry.state_path)
        self._snapshot: _RegistrySnapshot | None = None
        self._cache: dict[CacheKey, tuple[FileStamp, LoadedModel]] = {}
        self._failures: dict[tuple[str, int], _LoadFailure] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, name: str | None, version: int | None = None) -> LoadedModel:
        """Return the version, loading it if necessary. This may block."""
        return self.get_cached(name, version) or self.load(name, version)

    def get_cached(self, name: str | None, version: int | None) -> LoadedModel | None:
        """Return the cached version, unless the registry has changed since. This never blocks."""
        cached = self._cache.get((name, version))
        return cached[1] if cached and cached[0] == _file_stamp(self._state_path) else None

    def load(self, name: str | None, version: int | None = None) -> LoadedModel:
        """Load and cache that version. With no version, take the last promoted one that loads."""
        stamp, entries, failure = self._current_snapshot()
        if failure and not entries:
            raise APIError(503, "model_unavailable", failure.reason)
        entry = select_model(entries, name)
        wanted = entry.resolve(version)
        reasons = []
        with self._locks[entry.name]:
            for number in entry.promotions[::-1] if version is None else [wanted]:
                outcome = self._load_version(entry.name, number)
                if isinstance(outcome, LoadedModel):
                    self._put((name, version), stamp, outcome)
                    return outcome
                reasons.append(outcome.reason)
        raise APIError(503, "model_unavailable", reasons[0])

    def serving(self) -> list[LoadedModel]:
        """Return the version that answers for each model, leaving out models that do not load."""
        versions = []
        for name, entry in self._current_snapshot().entries.items():
            loaded = self.get_cached(name, None)
            with suppress(FMError, APIError):
                if not (loaded and self._is_up_to_date(loaded, entry)):
                    loaded = self.load(name)
                versions.append(loaded)
        return versions

    def problems(self) -> list[str]:
        """Return what keeps the promoted versions from serving, now or after a restart."""
        snapshot = self._current_snapshot()
        promoted = [(name, entry.serving or 0) for name, entry in snapshot.entries.items()]
        failures = [snapshot.failure, *map(self._failures.get, promoted)]
        return [failure.reason for failure in failures if failure]

    def refresh(self) -> None:
        """Load the promoted versions before they are asked for, and evict stale entries."""
        before = self._cache.copy()
        stamp = self._current_snapshot().stamp
        self.serving()
        for key, cached in before.items():
            is_valid = cached[0] == stamp and self._revalidate(*key)
            if not is_valid and self._cache.get(key) is cached:
                self._cache.pop(key, None)

    def _revalidate(self, name: str | None, version: int | None) -> bool:
        """Reload a key that `serving` does not cover, and say whether anything answers for it."""
        if name is not None and version is None:
            return name in self._current_snapshot().entries
        with suppress(FMError, APIError):
            return bool(self.load(name, version))
        return False

    def _is_up_to_date(self, loaded: LoadedModel, entry: ModelEntry) -> bool:
        """Whether this is the promoted version, and its file is unchanged since it was loaded."""
        if loaded.version != entry.serving or (loaded.name, loaded.version) in self._failures:
            return False
        return loaded.stamp == _file_stamp(loaded.path)

    def _current_snapshot(self) -> _RegistrySnapshot:
        stamp, last = _file_stamp(self._state_path), self._snapshot
        if last and last.stamp == stamp and (not last.failure or last.failure.still_applies(stamp)):
            return last
        snapshot = self._snapshot = self._read_registry(stamp, last or _RegistrySnapshot(None, {}))
        return snapshot

    def _read_registry(self, stamp: FileStamp, last: _RegistrySnapshot) -> _RegistrySnapshot:
        """List the registry's models. If that fails, those of the last snapshot go on serving."""
        entries, failure = last.entries, None
        try:
            stored, problem = self.registry.state.read()
        except (FMError, OSError) as error:
            reason = str(error)
            if isinstance(error, OSError):
                reason = f"models/state.json cannot be read: {error.strerror}."
            failure = _LoadFailure.from_error(stamp, reason, error)
        else:
            if stamp is None and entries and not stored:
                problem = "The models folder is missing or empty, so only loaded versions serve."
            else:
                entries = {name: entry for name, entry in stored.items() if entry.versions}
            failure = _LoadFailure(stamp, problem, math.inf) if problem else None
        if failure and not failure.repeats(last.failure):
            log_event("registry_unreadable", logging.ERROR, reason=failure.reason)
        return _RegistrySnapshot(stamp, entries, failure)

    def _load_version(self, name: str, version: int) -> LoadedModel | _LoadFailure:
        """Return the version as its file now has it. If that fails, prefer a copy in memory."""
        path = str(self.registry.path(name, version))
        stamp, in_memory = _file_stamp(path), self._find_in_memory(name, version)
        if in_memory and in_memory.stamp == stamp:
            self._failures.pop((name, version), None)
            return in_memory
        last = self._failures.get((name, version))
        if last and last.still_applies(stamp):
            return in_memory or last
        try:
            loaded = self._open(name, version, path, stamp)
        except Exception as error:  # Whatever went wrong, another version may still answer.
            reason, details = str(error), {}
            if not isinstance(error, FMError):
                reason = f"Version {version} of {name!r} does not load: {type(error).__name__}."
                details = describe_exception(error)
            failure = self._failures[name, version] = _LoadFailure.from_error(stamp, reason, error)
            if not failure.repeats(last):
                details = {"model": name, "version": version, "reason": reason} | details
                log_event("load_failed", logging.ERROR, **details)
            return in_memory or failure
        self._failures.pop((name, version), None)
        log_event("loaded", model=name, version=version)
        return loaded

    def _find_in_memory(self, name: str, version: int) -> LoadedModel | None:
        """Return the most recently cached copy, which has the file's latest content."""
        for _, loaded in reversed(self._cache.copy().values()):
            if (loaded.name, loaded.version) == (name, version):
                return loaded
        return None

    def _open(self, name: str, version: int, path: str, stamp: FileStamp) -> LoadedModel:
        predictor = self.registry.open(name, version)
        predictor.warm()
        settings = self._settings
        schema = RowSchema(predictor.encoder, settings, public=is_demo(predictor))
        limits = JSONLimits(
            settings.max_value_length, settings.max_fields, settings.max_listed_unknown
        )
        json_encoder = json_encoder_of(predictor.encoder, limits)
        return LoadedModel(name, version, predictor, schema, json_encoder, path, stamp)

    def _put(self, key: CacheKey, stamp: FileStamp, loaded: LoadedModel) -> None:
        self._cache.pop(key, None)  # This moves the key to the end of the eviction order.
        self._cache[key] = stamp, loaded
        numbered = [other for other in self._cache.copy() if other[1] is not None]
        for oldest in numbered[: -self._settings.max_loaded_versions]:
            self._cache.pop(oldest, None)
