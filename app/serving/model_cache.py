"""The versions that one worker holds in memory, kept in step with the registry."""

import math
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from app.demo import is_demo
from app.errors import APIError
from app.monitoring.logs import fault, log
from app.serving.row_schema import RowSchema
from app.settings import Settings
from fm_core.encoding.from_json import JSONRowEncoder
from fm_core.errors import ArtifactError, FMError
from fm_core.storage.entries import Entry, choose
from fm_core.storage.registry import Registry

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

Stamp = tuple[int, int, int] | None
Choice = tuple[str | None, int | None]  # a model and a version, as a request names them

_RETRY_SECONDS = 1.0  # between attempts after an error that may pass, such as a lack of descriptors


def _stamp(path: str) -> Stamp:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (on every request, where Path.stat costs too much)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@dataclass(frozen=True)
class LoadedModel:
    """A version that is loaded and warm. A request uses one of these from start to end."""

    name: str
    version: int
    predictor: "Predictor"
    schema: RowSchema
    plain_rows: JSONRowEncoder | None
    path: str
    stamp: Stamp


class _Failure(NamedTuple):
    """Why a file could not be used. It is tried again when it changes, or at `retry_at`."""

    stamp: Stamp
    reason: str
    retry_at: float

    def holds_for(self, stamp: Stamp) -> bool:
        return stamp == self.stamp and time.monotonic() < self.retry_at


def _failure(stamp: Stamp, reason: str, error: Exception) -> _Failure:
    is_damage = isinstance(error, ArtifactError) and not isinstance(error.__cause__, OSError)
    return _Failure(stamp, reason, math.inf if is_damage else time.monotonic() + _RETRY_SECONDS)


def _is_news(failure: _Failure, last: _Failure | None) -> bool:
    return last is None or last.reason != failure.reason


class _Listing(NamedTuple):
    """The models that a worker knows of, and the stamp of state.json when it looked."""

    stamp: Stamp
    entries: dict[str, Entry]
    failure: _Failure | None = None


class ModelCache:
    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry, self._settings = registry, settings
        self._state_path = str(registry.state_path)
        self._listing: _Listing | None = None
        self._chosen: dict[Choice, tuple[Stamp, LoadedModel]] = {}
        self._failures: dict[tuple[str, int], _Failure] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def get_cached(self, name: str | None, version: int | None) -> LoadedModel | None:
        """What `get` last returned, if the registry has not changed since."""
        held = self._chosen.get((name, version))
        if held and held[0] == _stamp(self._state_path):
            return held[1]
        return None

    def get(self, name: str | None, version: int | None = None) -> LoadedModel:
        """That version, or else the last promoted one that loads."""
        stamp, entries, failure = self._current_listing()
        if failure and not entries:
            raise APIError(503, "model_unavailable", failure.reason)
        entry = choose(entries, name)
        wanted = entry.resolve(version)
        reasons = []
        with self._turns[entry.name]:
            for number in entry.promotions[::-1] if version is None else [wanted]:
                loaded = self._version(entry.name, number)
                if isinstance(loaded, LoadedModel):
                    self._keep((name, version), stamp, loaded)
                    return loaded
                reasons.append(loaded.reason)
        raise APIError(503, "model_unavailable", reasons[0])

    def serving(self) -> list[LoadedModel]:
        """The version that answers for each model."""
        found = []
        for name, entry in self._current_listing().entries.items():
            loaded = self.get_cached(name, None)
            with suppress(FMError, APIError):
                if not (loaded and self._is_current(loaded, entry)):
                    loaded = self.get(name)
                found.append(loaded)
        return found

    def problems(self) -> list[str]:
        """What keeps the promoted versions from serving, now or after a restart."""
        listing = self._current_listing()
        promoted = [(name, entry.serving or 0) for name, entry in listing.entries.items()]
        failures = [listing.failure, *map(self._failures.get, promoted)]
        return [failure.reason for failure in failures if failure]

    def follow(self) -> None:
        """Load what should serve before it is asked for, and release what is out of date."""
        before = self._chosen.copy()
        stamp = self._current_listing().stamp
        self.serving()
        for choice, held in before.items():
            is_wanted = held[0] == stamp and self._refresh(choice)
            if not is_wanted and self._chosen.get(choice) is held:
                self._chosen.pop(choice, None)

    def _refresh(self, choice: Choice) -> bool:
        """Follow a choice that `serving` does not cover. False if nothing answers for it now."""
        name, version = choice
        if name is not None and version is None:
            return name in self._current_listing().entries
        with suppress(FMError, APIError):
            return bool(self.get(name, version))
        return False

    def _is_current(self, loaded: LoadedModel, entry: Entry) -> bool:
        """Whether it is the promoted version, and its file is as it was loaded."""
        if loaded.version != entry.serving or (loaded.name, loaded.version) in self._failures:
            return False
        return loaded.stamp == _stamp(loaded.path)

    def _current_listing(self) -> _Listing:
        stamp, listing = _stamp(self._state_path), self._listing
        if (
            listing is None
            or listing.stamp != stamp
            or (listing.failure and not listing.failure.holds_for(stamp))
        ):
            listing = self._listing = self._read_listing(stamp, listing or _Listing(None, {}))
        return listing

    def _read_listing(self, stamp: Stamp, last: _Listing) -> _Listing:
        """The registry's models. If it cannot say, the ones that it last listed go on serving."""
        entries, failure = last.entries, None
        try:
            stored, problem = self._registry.state.read()
        except (FMError, OSError) as error:
            reason = str(error)
            if isinstance(error, OSError):
                reason = f"models/state.json cannot be read: {error.strerror}."
            failure = _failure(stamp, reason, error)
        else:
            if stamp is None and entries and not stored:
                problem = "The models folder is missing or empty, so only loaded versions serve."
            else:
                entries = {name: entry for name, entry in stored.items() if entry.versions}
            failure = _Failure(stamp, problem, math.inf) if problem else None
        if failure and _is_news(failure, last.failure):
            log("registry_unreadable", level="error", reason=failure.reason)
        return _Listing(stamp, entries, failure)

    def _version(self, name: str, version: int) -> LoadedModel | _Failure:
        """The version as its file now has it. If that does not load, the copy in memory."""
        path = str(self._registry.path(name, version))
        stamp, held = _stamp(path), self._held(name, version)
        if held and held.stamp == stamp:
            self._failures.pop((name, version), None)
            return held
        last = self._failures.get((name, version))
        if last and last.holds_for(stamp):
            return held or last
        try:
            loaded = self._load(name, version, path, stamp)
        except Exception as error:  # Whatever went wrong, another version may still answer.
            reason, details = str(error), {}
            if not isinstance(error, FMError):
                reason = f"Version {version} of {name!r} does not load: {type(error).__name__}."
                details = fault(error)
            failure = self._failures[name, version] = _failure(stamp, reason, error)
            if _is_news(failure, last):
                log("load_failed", "error", model=name, version=version, reason=reason, **details)
            return held or failure
        self._failures.pop((name, version), None)
        log("loaded", model=name, version=version)
        return loaded

    def _held(self, name: str, version: int) -> LoadedModel | None:
        # The last to be chosen comes first, because it has the file's latest content.
        for _, loaded in reversed(self._chosen.copy().values()):
            if (loaded.name, loaded.version) == (name, version):
                return loaded
        return None

    def _load(self, name: str, version: int, path: str, stamp: Stamp) -> LoadedModel:
        predictor = self._registry.open(name, version)
        predictor.warm()
        schema = RowSchema(predictor.encoder, self._settings, public=is_demo(predictor))
        plain_rows = JSONRowEncoder.of(predictor.encoder, self._settings.max_value_length)
        return LoadedModel(name, version, predictor, schema, plain_rows, path, stamp)

    def _keep(self, choice: Choice, stamp: Stamp, loaded: LoadedModel) -> None:
        self._chosen.pop(choice, None)  # so that it goes last
        self._chosen[choice] = stamp, loaded
        numbered = [held for held in self._chosen.copy() if held[1] is not None]
        for oldest in numbered[: -self._settings.max_loaded_versions]:
            self._chosen.pop(oldest, None)
