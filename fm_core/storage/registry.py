"""Named models with immutable, numbered versions.

    models/state.json           which versions exist and which serve; replacing it commits a change
    models/NAME/N.fm            one artifact for each version
    models/.NAME.N.fm-pending   marks a version that is being added or deleted

Writers take turns under a file lock. Readers take no lock: they see the old state or the new one.

The folder may also hold the user's own files. So a model file is removed only if it was marked as
pending and the state does not list it, and a new version takes a number that no file has.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fm_core
from fm_core.baselines import baseline_warning
from fm_core.errors import (
    ArtifactError,
    ConflictError,
    NotFoundError,
    OptionError,
    did_you_mean,
    quoted,
)
from fm_core.options import DEFAULT_NAME, parse_options
from fm_core.storage.atomic import remove_partials, replacing
from fm_core.storage.paths import home_folder

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

FORMAT = 1
_SUMMARY_KEYS = ("task", "chosen", "rows", "fingerprint", "metrics")
_HOW_TO_TRAIN = (
    'Train one with `fm train FILE --target COLUMN`, or POST /train {"target": ..., "rows": [...]}.'
)
_PENDING = re.compile(r"\.([\w-]+)\.([0-9]+)\.fm-pending")


@dataclass
class Entry:
    """What is known of one name. It outlives its versions, so no number is used twice."""

    name: str
    versions: list[dict[str, Any]] = field(default_factory=list)
    promotions: list[int] = field(default_factory=list)  # oldest first; the last one serves
    pinned: bool = False
    last_number: int = 0

    @property
    def serving(self) -> int | None:
        return self.promotions[-1] if self.promotions else None

    @property
    def numbers(self) -> list[int]:
        return [summary["version"] for summary in self.versions]

    def resolve(self, version: int | None) -> int:
        """That version if it exists, or the serving one."""
        if version is None:
            if self.serving is None:
                raise NotFoundError(f"No version of {self.name!r} serves. Promote or name one.")
            return self.serving
        if version not in self.numbers:
            raise NotFoundError(f"Model {self.name!r} has no version {quoted(version)}.")
        return version

    def promote(self, version: int) -> None:
        self.promotions = [number for number in self.promotions if number != version] + [version]

    def describe(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("name", "serving", "pinned", "versions")}


def choose(entries: dict[str, Entry], name: str | None) -> Entry:
    """The named model. With no name: the one named `default`, else the only one."""
    if not entries:
        raise NotFoundError(f"There is no model yet. {_HOW_TO_TRAIN}")
    if name is None:
        if len(entries) > 1 and DEFAULT_NAME not in entries:
            raise OptionError(f"Name a model: {', '.join(sorted(entries)[:20])}.")
        return entries.get(DEFAULT_NAME) or next(iter(entries.values()))
    if name not in entries:
        raise NotFoundError(f"No model is named {quoted(name)}.{did_you_mean(name, entries)}")
    return entries[name]


class Registry:
    def __init__(self, home: Path | str | None = None) -> None:
        self.folder = home_folder(home) / "models"
        self.state_path = self.folder / "state.json"

    def entries(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self._read().items() if entry.versions}

    def names(self) -> list[str]:
        return sorted(self.entries())

    def entry(self, name: str | None = None) -> Entry:
        return choose(self.entries(), name)

    def path(self, name: str, version: int) -> Path:
        return self.folder / name / f"{version}.fm"

    def load(self, name: str | None = None, version: int | None = None) -> "Predictor":
        entry = self.entry(name)
        return self.open(entry.name, entry.resolve(version))

    def open(self, name: str, version: int) -> "Predictor":
        try:
            return fm_core.load(self.path(name, version))
        except (ArtifactError, OSError) as error:
            reason = str(error).replace(f"{self.folder}{os.sep}", "")
            raise ArtifactError(f"Version {version} of {name!r} does not load. {reason}") from None

    def publish(
        self,
        model: "Predictor",
        name: str = DEFAULT_NAME,
        promote: bool = True,
        *,
        instead_of: int | None = None,
        job_id: str | None = None,
    ) -> int:
        """Store a new version and return its number.

        It serves unless the model is pinned, or `instead_of` names a version that no longer serves.
        """
        parse_options({"name": name})  # the name becomes a folder
        with self._changing() as entries:
            twin = {other.lower(): other for other in entries}.get(name.lower(), name)
            if twin != name:  # some file systems would give both one folder
                raise ConflictError(f"{name!r} differs from the model {twin!r} only in case.")
            entry = entries.setdefault(name, Entry(name))
            version = self._claim_version(entry)
            model.save(self.path(name, version))
            fm_core.load(self.path(name, version)).warm()
            created = datetime.now(UTC).isoformat(timespec="seconds")
            summary = {key: model.report.get(key) for key in _SUMMARY_KEYS}
            warning = {"warning": baseline_warning(model.report)}
            entry.versions.append(
                warning | {"version": version, "created": created, "job_id": job_id} | summary
            )
            if promote and not entry.pinned and instead_of in (None, entry.serving):
                entry.promote(version)
        return version

    def published_by(self, job_id: str) -> tuple[str, int] | None:
        """The model and version that a job stored, if it got that far."""
        for entry in self.entries().values():
            for summary in entry.versions:
                if summary["job_id"] == job_id:
                    return entry.name, summary["version"]
        return None

    def promote(self, name: str | None, version: int | None = None) -> Entry:
        """Serve that version, or the newest."""
        with self._editing(name) as entry:
            self._serve(entry, entry.numbers[-1] if version is None else version)
        return entry

    def rollback(self, name: str | None) -> Entry:
        """Serve the version that served before this one."""
        with self._editing(name) as entry:
            if len(entry.promotions) < 2:
                raise ConflictError(f"No earlier version of {entry.name!r} has served.")
            entry.promotions.pop()
            self._serve(entry, None)
        return entry

    def pin(self, name: str | None, version: int | None = None) -> Entry:
        """Keep that version, or the serving one, serving while new ones are stored."""
        with self._editing(name) as entry:
            self._serve(entry, version)
            entry.pinned = True
        return entry

    def unpin(self, name: str | None) -> Entry:
        with self._editing(name) as entry:
            entry.pinned = False
        return entry

    def delete(self, name: str, version: int | None = None) -> Entry:
        """Remove one version that does not serve, or the whole model."""
        with self._editing(name) as entry:
            if version is not None and entry.resolve(version) == entry.serving:
                raise ConflictError(
                    f"Version {version} serves. Promote another first, or delete the whole model."
                )
            for number in entry.numbers if version is None else [version]:
                self._mark_pending(entry.name, number)
            entry.versions = [v for v in entry.versions if version not in (None, v["version"])]
            entry.promotions = [n for n in entry.promotions if version not in (None, n)]
            entry.pinned &= version is not None
        return entry

    def _claim_version(self, entry: Entry) -> int:
        """The next number whose file name is free, marked as pending."""
        folder = self.folder / entry.name
        try:
            folder.mkdir(exist_ok=True)
        except FileExistsError:
            raise ConflictError(
                f"models/{entry.name} in FM_HOME is not a folder. Choose another name."
            ) from None
        entry.last_number += 1
        while os.path.lexists(self.path(entry.name, entry.last_number)):
            entry.last_number += 1
        self._mark_pending(entry.name, entry.last_number)
        return entry.last_number

    def _mark_pending(self, name: str, version: int) -> None:
        (self.folder / f".{name}.{version}.fm-pending").touch()

    def _serve(self, entry: Entry, version: int | None) -> None:
        number = entry.resolve(version)
        self.open(entry.name, number)
        entry.promote(number)

    @contextmanager
    def _editing(self, name: str | None) -> Iterator[Entry]:
        chosen = self.entry(name).name
        with self._changing() as entries:
            yield choose({key: entry for key, entry in entries.items() if entry.versions}, chosen)

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Entry]]:
        self.folder.mkdir(parents=True, exist_ok=True)
        lock_path = self.folder / ".lock"
        used_before = lock_path.exists()
        with lock_path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.state_path.exists():
                self._start(used_before)
            entries = self._read()
            self._clean_up()
            try:
                yield entries
                self._write(entries)
            finally:
                self._clean_up()

    def _start(self, used_before: bool) -> None:
        if used_before and any(path.stem.isdecimal() for path in self.folder.glob("*/*.fm")):
            raise ArtifactError(
                "models/state.json is missing. Restore it, or move the models folder away "
                "and `fm import` its files."
            )
        self._write({})

    def _read(self) -> dict[str, Entry]:
        try:
            state = json.loads(self.state_path.read_bytes())
            if state["format"] > FORMAT:
                raise ArtifactError(
                    f"The models are stored in format {state['format']}, and this release reads "
                    f"up to format {FORMAT}. Upgrade fm-service."
                )
            if state != {"format": FORMAT, "models": list(state["models"])}:
                raise ValueError("another program's state")
            return {entry["name"]: Entry(**entry) for entry in state["models"]}
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError, IsADirectoryError):
            raise ArtifactError(
                "models/state.json is damaged, or another program wrote it. "
                "Restore it from a backup, or set FM_HOME to another folder."
            ) from None

    def _write(self, entries: dict[str, Entry]) -> None:
        state = {"format": FORMAT, "models": list(map(asdict, entries.values()))}
        with replacing(self.state_path) as file:
            file.write(json.dumps(state).encode())

    def _clean_up(self) -> None:
        """Remove deleted versions, and whatever a failed or killed writer left."""
        with suppress(OSError):  # the next change tries again
            entries = self._read()
            remove_partials(self.state_path)
            for marker in list(self.folder.iterdir()):
                if pending := _PENDING.fullmatch(marker.name):
                    name, version = pending[1], int(pending[2])
                    if name not in entries or version not in entries[name].numbers:
                        remove_partials(self.path(name, version))
                        self.path(name, version).unlink(missing_ok=True)
                    marker.unlink()
