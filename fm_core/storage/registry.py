"""Named models with immutable, numbered versions.

    models/state.json           which versions exist and which serve; replacing it commits a change
    models/NAME/N.fm            one artifact for each version
    models/.NAME.N.fm-pending   marks a version that is being added or deleted

Writers take turns under a file lock. Readers take no lock: they see the old state or the new one.
A model file is written and removed outside that lock, so a slow publisher delays no rollback.

The folder may also hold the user's own files. So a model file is removed only if it was marked as
pending and the state does not list it, and a new version takes a number that no file has.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import fm_core
from fm_core.errors import ArtifactError, ConflictError, OptionError, quoted
from fm_core.options import DEFAULT_NAME, parse_options
from fm_core.storage.atomic import is_disk_full, remove_partials
from fm_core.storage.entries import Entry, choose, summarise
from fm_core.storage.locks import locked
from fm_core.storage.paths import home_folder
from fm_core.storage.permissions import make_private_folder, open_private, restrict
from fm_core.storage.state import StateFile

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

_PENDING = re.compile(r"\.([\w-]+)\.([0-9]+)\.fm-pending")
_WITHOUT_WAITING = fcntl.LOCK_EX | fcntl.LOCK_NB


def _keep_versions_setting() -> int | None:
    if not (text := os.environ.get("FM_KEEP_VERSIONS", "").strip()):
        return None
    if not text.isdecimal() or int(text) < 1:
        raise OptionError(f"FM_KEEP_VERSIONS must be a whole number from 1, not {quoted(text)}.")
    return int(text)


def _listed(entries: dict[str, Entry]) -> set[tuple[str, int]]:
    return {(name, number) for name, entry in entries.items() for number in entry.numbers}


def _entry_for_publishing(entries: dict[str, Entry], name: str) -> Entry:
    twin = {other.lower(): other for other in entries}.get(name.lower(), name)
    if twin != name:  # some file systems would give both one folder
        raise ConflictError(f"{name!r} differs from the model {twin!r} only in case.")
    return entries.setdefault(name, Entry(name))


class Registry:
    """The models under `home`. The arguments default to FM_HOME and FM_KEEP_VERSIONS."""

    def __init__(self, home: Path | str | None = None, keep_versions: int | None = None) -> None:
        self.folder = home_folder(home) / "models"
        self.state = StateFile(self.folder)
        self.state_path = self.state.path
        self._keep_versions = keep_versions or _keep_versions_setting()

    def entries(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.state.read().entries.items() if entry.versions}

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
            raise ArtifactError(f"Version {version} of {name!r} does not load. {reason}") from error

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
        with self._new_version(name) as version:
            path = self.path(name, version)
            model.save(path)
            fm_core.load(path).warm()
            with self._changing() as entries:
                entry = _entry_for_publishing(entries, name)
                # This also fails if a process of release 0.1.0 has removed the unlisted file.
                written = path.stat().st_mtime
                entry.add(summarise(model.report, version, written, job_id))
                if promote and not entry.pinned and instead_of in (None, entry.serving):
                    entry.promote(version)
                if self._keep_versions:
                    entry.prune(self._keep_versions, version)
        return version

    def published_by(self, job_id: str) -> tuple[str, int] | None:
        """The model and version that a job stored, if it got that far."""
        for entry in self.entries().values():
            for summary in entry.versions:
                if summary.get("job_id") == job_id:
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
            entry.remove(entry.numbers if version is None else [version])
            entry.pinned &= version is not None
        return entry

    def repair(self) -> None:
        """Restore state.json and its copy, and make the files of earlier releases private."""
        if not self.state_path.exists() and not self.state.lock_path.exists():
            return
        self._restrict_files()
        # Whoever holds the lock repairs the state, so a service need not wait to start.
        with suppress(BlockingIOError), self._locked(_WITHOUT_WAITING):
            self.state.refresh_copy()

    def _restrict_files(self) -> None:
        if versions := [self.path(*version) for version in _listed(self.entries())]:
            for path in (self.state_path, self.state.lock_path, *versions):
                restrict(path)

    @contextmanager
    def _new_version(self, name: str) -> Iterator[int]:
        """The next free number. The lock on its marker shows that its publisher is alive."""
        self._restrict_files()
        self._clean_up()  # so that the number of a killed publisher is free again
        try:
            with ExitStack() as claim:
                with self._locked() as entries:
                    version = _entry_for_publishing(entries, name).last_number + 1
                    self._make_model_folder(name)
                    while self._is_taken(name, version):
                        version += 1
                    claim.enter_context(locked(self._marker(name, version)))
                yield version
        finally:
            self._clean_up()

    def _make_model_folder(self, name: str) -> None:
        try:
            make_private_folder(self.folder / name)
        except FileExistsError:
            raise ConflictError(
                f"models/{name} in FM_HOME is not a folder. Choose another name."
            ) from None

    def _is_taken(self, name: str, version: int) -> bool:
        return os.path.lexists(self.path(name, version)) or self._marker(name, version).exists()

    def _marker(self, name: str, version: int) -> Path:
        return self.folder / f".{name}.{version}.fm-pending"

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
    def _locked(self, how: int = fcntl.LOCK_EX) -> Iterator[dict[str, Entry]]:
        """The entries, which nobody else changes during the block."""
        # The lock file marks the folder as ours, so what it holds is judged before that is made.
        used_before = self.state.lock_path.exists()
        if not used_before:
            self.state.read()
            make_private_folder(self.folder)
        with locked(self.state.lock_path, how):
            yield self.state.repair(used_before)

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Entry]]:
        """The entries, which are stored after the block. Versions that it removes are deleted."""
        try:
            with self._locked() as entries:
                remove_partials(self.state_path)
                before = _listed(entries)
                yield entries
                removed = before - _listed(entries)
                unmarked = [version for version in removed if not self._mark(*version)]
                self.state.write(entries)
                for version in unmarked:
                    self.path(*version).unlink(missing_ok=True)
        finally:
            self._clean_up()

    def _mark(self, name: str, version: int) -> bool:
        """Mark a version as pending. False if the disk has no room even for an empty file."""
        try:
            os.close(open_private(self._marker(name, version)))
        except OSError as error:
            if not is_disk_full(error):
                raise
            return False
        return True

    def _clean_up(self) -> None:
        """Remove deleted versions, and whatever a failed or killed publisher left."""
        # What fails here is tried again by the next change.
        with suppress(OSError), ExitStack() as claims:
            if not any(self.folder.glob(".*.fm-pending")):
                return
            abandoned = []
            with self._locked() as entries:
                listed = _listed(entries)
                for marker in list(self.folder.iterdir()):
                    if pending := _PENDING.fullmatch(marker.name):
                        with suppress(BlockingIOError):  # Its publisher is still at work.
                            claims.enter_context(locked(marker, _WITHOUT_WAITING))
                            if (version := (pending[1], int(pending[2]))) in listed:
                                marker.unlink()
                            elif marker.exists():  # Another cleaner may have just finished.
                                abandoned.append(version)
            for version in abandoned:
                remove_partials(self.path(*version))
                self.path(*version).unlink(missing_ok=True)
                self._marker(*version).unlink()
