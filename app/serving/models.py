"""The versions that one worker holds in memory, kept in step with the registry."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from app.errors import Refusal
from app.monitoring.logs import log
from app.serving.rows import RowSchema
from app.settings import Settings
from fm_core.encoding.from_json import PlainRows
from fm_core.errors import FMError
from fm_core.storage.registry import Entry, Registry, choose

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

Stamp = tuple[int, int, int] | None
Choice = tuple[str | None, int | None]  # a model and a version, as a request names them


def _stamp(path: str) -> Stamp:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (on every request, where Path.stat costs too much)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@dataclass(frozen=True)
class Served:
    """A version that is loaded and warm. A request uses one of these from start to end."""

    name: str
    version: int
    predictor: "Predictor"
    schema: RowSchema
    plain_rows: PlainRows | None
    path: str
    stamp: Stamp

    def is_intact(self) -> bool:
        # The weights are mapped: a file altered in place would change answers, or end the worker.
        return _stamp(self.path) == self.stamp


class Models:
    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry, self._settings = registry, settings
        self._state_path = str(registry.state_path)
        self._state: tuple[Stamp, dict[str, Entry]] = None, {}
        self._followed: Stamp = None
        self._chosen: dict[Choice, tuple[Stamp, Served]] = {}
        self._failures: dict[str, tuple[Stamp, Stamp, str]] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def at_hand(self, name: str | None, version: int | None) -> Served | None:
        """What `get` would return, if that needs no loading."""
        held = self._chosen.get((name, version))
        if held and held[0] == _stamp(self._state_path) and held[1].is_intact():
            return held[1]
        return None

    def get(self, name: str | None, version: int | None = None) -> Served:
        """That version, or else the last promoted one that loads."""
        stamp, entries = self._current_state()
        entry = choose(entries, name)
        wanted = entry.resolve(version)
        reasons = []
        with self._turns[entry.name]:
            for number in entry.promotions[::-1] if version is None else [wanted]:
                served = self._held(entry.name, number) or self._load(entry.name, number, stamp)
                if isinstance(served, Served):
                    self._keep((name, version), stamp, served)
                    return served
                reasons.append(served)
        raise Refusal(503, "model_unavailable", reasons[0])

    def serving(self) -> list[Served]:
        """The version that answers for each model."""
        found = []
        for name in self._current_state()[1]:
            with suppress(FMError, Refusal):
                found.append(self.at_hand(name, None) or self.get(name))
        return found

    def follow(self) -> None:
        """After a change, load what now serves before it is asked for, and release the rest."""
        stamp, _ = self._current_state()
        if stamp != self._followed:
            self.serving()
            for choice, held in self._chosen.copy().items():
                if held[0] != stamp:
                    self._chosen.pop(choice, None)
            self._followed = stamp

    def _current_state(self) -> tuple[Stamp, dict[str, Entry]]:
        stamp, state = _stamp(self._state_path), self._state
        if stamp != state[0]:
            try:
                state = stamp, self._registry.entries()
            except FMError as error:
                if not state[1]:
                    raise Refusal(503, "model_unavailable", str(error)) from None
                log("registry_unreadable", level="error", reason=str(error))
                state = stamp, state[1]
            self._state = state
        return state

    def _held(self, name: str, version: int) -> Served | None:
        for _, served in self._chosen.copy().values():
            if (served.name, served.version) == (name, version) and served.is_intact():
                return served
        return None

    def _load(self, name: str, version: int, state: Stamp) -> Served | str:
        """The version, or the reason why it does not load."""
        path = str(self._registry.path(name, version))
        stamp, failure = _stamp(path), self._failures.get(path)
        if failure and failure[:2] == (state, stamp):
            return failure[2]
        try:
            predictor = self._registry.open(name, version)
            predictor.warm()
        except FMError as error:
            log("load_failed", level="error", model=name, version=version, reason=str(error))
            self._failures[path] = state, stamp, str(error)
            return str(error)
        log("loaded", model=name, version=version)
        schema = RowSchema(predictor.encoder, self._settings)
        plain_rows = PlainRows.of(predictor.encoder, self._settings.max_value_length)
        return Served(name, version, predictor, schema, plain_rows, path, stamp)

    def _keep(self, choice: Choice, stamp: Stamp, served: Served) -> None:
        self._chosen.pop(choice, None)  # so that it goes last
        self._chosen[choice] = stamp, served
        numbered = [held for held in self._chosen.copy() if held[1] is not None]
        for oldest in numbered[: -self._settings.max_loaded_versions]:
            self._chosen.pop(oldest, None)
