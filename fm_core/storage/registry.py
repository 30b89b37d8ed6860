"""The model registry, which stores named models with immutable, numbered versions.

    models/state.json           which versions exist and which serve; replacing it commits a change
    models/NAME/N.fm            one model file for each version
    models/.NAME.N.fm-pending   marks a version that is being added or deleted

Writers take turns under a file lock. Readers take no lock, and see either the old state or the new
one. A model file is written and removed outside that lock, so a slow publisher delays no rollback.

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
from fm_core.storage.entries import ModelEntry, select_model, summarise
from fm_core.storage.locks import file_lock
from fm_core.storage.paths import home_folder
from fm_core.storage.permissions import make_private, make_private_folder, open_private
from fm_core.storage.state import StateFile

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

_PENDING = re.compile(r"\.([\w-]+)\.([0-9]+)\.fm-pending")
_NON_BLOCKING = fcntl.LOCK_EX | fcntl.LOCK_NB


def _keep_versions_setting() -> int | None:
    """Read FM_KEEP_VERSIONS. None means that every version is kept."""
    if not (text := os.environ.get("FM_KEEP_VERSIONS", "").strip()):
        return None
    if not text.isdecimal() or int(text) < 1:
        raise OptionError(f"FM_KEEP_VERSIONS must be a whole number from 1, not {quoted(text)}.")
    return int(text)


def _listed(entries: dict[str, ModelEntry]) -> set[tuple[str, int]]:
    """Return the name and number of every version in the state."""
    return {(name, number) for name, entry in entries.items() for number in entry.numbers}


def _entry_for_publishing(entries: dict[str, ModelEntry], name: str) -> ModelEntry:
    """Return the record of a model, which is added if the name is new.

    Names that differ only in case are refused, because some file systems would give both one
    folder.
    """
    existing = {other.lower(): other for other in entries}.get(name.lower(), name)
    if existing != name:
        raise ConflictError(f"{name!r} differs from the model {existing!r} only in case.")
    return entries.setdefault(name, ModelEntry(name))


class Registry:
    """The models that are stored under the folder `home`, which defaults to FM_HOME.

    `keep_versions` limits the versions of each model, and defaults to FM_KEEP_VERSIONS. Where a
    model's name may be None, that stands for the model named `default`, or for the only model.
    """

    def __init__(self, home: Path | str | None = None, keep_versions: int | None = None) -> None:
        self.folder = home_folder(home) / "models"
        self.state = StateFile(self.folder)
        self.state_path = self.state.path
        self._keep_versions = keep_versions or _keep_versions_setting()

    def entries(self) -> dict[str, ModelEntry]:
        """Return the record of each model that has a version, by name."""
        return {name: entry for name, entry in self.state.read().entries.items() if entry.versions}

    def names(self) -> list[str]:
        return sorted(self.entries())

    def entry(self, name: str | None = None) -> ModelEntry:
        """Return the record of one model."""
        return select_model(self.entries(), name)

    def path(self, name: str, version: int) -> Path:
        return self.folder / name / f"{version}.fm"

    def load(self, name: str | None = None, version: int | None = None) -> "Predictor":
        """Load that version of a model, or the serving one."""
        entry = self.entry(name)
        return self.open(entry.name, entry.resolve(version))

    def open(self, name: str, version: int) -> "Predictor":
        """Load a version from its file, without reading the state."""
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

        With `promote`, the version is also served, unless the model is pinned or `instead_of` names
        a version that is no longer the serving one. The file must load and predict before it is
        listed.
        """
        parse_options({"name": name})  # The name must be valid, because it becomes a folder.
        with self._reserve_version(name) as version:
            path = self.path(name, version)
            model.save(path)
            fm_core.load(path).warm()
            with self._transaction() as entries:
                entry = _entry_for_publishing(entries, name)
                # `stat` also fails if a process of release 0.1.0 has removed the unlisted file.
                entry.add(summarise(model.report, version, path.stat().st_mtime, job_id))
                if promote and not entry.pinned and instead_of in (None, entry.serving):
                    entry.promote(version)
                if self._keep_versions:
                    entry.prune(self._keep_versions, version)
        return version

    def published_by(self, job_id: str) -> tuple[str, int] | None:
        """Return the model name and version that a job stored, if it got that far."""
        for entry in self.entries().values():
            for summary in entry.versions:
                if summary.get("job_id") == job_id:
                    return entry.name, summary["version"]
        return None

    def promote(self, name: str | None, version: int | None = None) -> ModelEntry:
        """Serve that version, or the newest."""
        with self._editing(name) as entry:
            self._serve(entry, entry.numbers[-1] if version is None else version)
        return entry

    def rollback(self, name: str | None) -> ModelEntry:
        """Serve the version that served before this one."""
        with self._editing(name) as entry:
            if len(entry.promotions) < 2:
                raise ConflictError(f"No earlier version of {entry.name!r} has served.")
            entry.promotions.pop()
            self._serve(entry, None)
        return entry

    def pin(self, name: str | None, version: int | None = None) -> ModelEntry:
        """Serve that version, or the current one, even when newer versions are stored."""
        with self._editing(name) as entry:
            self._serve(entry, version)
            entry.pinned = True
        return entry

    def unpin(self, name: str | None) -> ModelEntry:
        """Let new versions be served again."""
        with self._editing(name) as entry:
            entry.pinned = False
        return entry

    def delete(self, name: str, version: int | None = None) -> ModelEntry:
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
        """Restore state.json and its copy, and make the files of earlier releases private.

        Any process that holds the lock repairs the state itself, so this does not wait for the
        lock.
        """
        if not self.state_path.exists() and not self.state.lock_path.exists():
            return
        self._restrict_files()
        with suppress(BlockingIOError), self._locked(_NON_BLOCKING):
            self.state.refresh_copy()

    def _restrict_files(self) -> None:
        """Make private any files that an earlier release left readable by everyone."""
        if versions := [self.path(*version) for version in _listed(self.entries())]:
            for path in (self.state_path, self.state.lock_path, *versions):
                make_private(path)

    @contextmanager
    def _reserve_version(self, name: str) -> Iterator[int]:
        """Reserve the next free version number for the duration of the block.

        The lock on the version's marker file shows that its publisher is alive. Cleaning up
        beforehand frees the number of a publisher that was killed.
        """
        self._restrict_files()
        self._clean_up()
        try:
            with ExitStack() as claim:
                with self._locked() as entries:
                    version = _entry_for_publishing(entries, name).last_number + 1
                    self._make_model_folder(name)
                    while self._is_taken(name, version):
                        version += 1
                    claim.enter_context(file_lock(self._marker(name, version)))
                yield version
        finally:
            self._clean_up()

    def _make_model_folder(self, name: str) -> None:
        try:
            make_private_folder(self.folder / name)
        except FileExistsError:
            message = f"models/{name} in FM_HOME is not a folder. Choose another name."
            raise ConflictError(message) from None

    def _is_taken(self, name: str, version: int) -> bool:
        return os.path.lexists(self.path(name, version)) or self._marker(name, version).exists()

    def _marker(self, name: str, version: int) -> Path:
        """Return the path of the file that marks a version as pending."""
        return self.folder / f".{name}.{version}.fm-pending"

    def _serve(self, entry: ModelEntry, version: int | None) -> None:
        """Promote a version, but only if its file loads."""
        number = entry.resolve(version)
        self.open(entry.name, number)
        entry.promote(number)

    @contextmanager
    def _editing(self, name: str | None) -> Iterator[ModelEntry]:
        """Yield the record of one existing model, inside a transaction."""
        chosen = self.entry(name).name
        with self._transaction() as entries:
            existing = {key: entry for key, entry in entries.items() if entry.versions}
            yield select_model(existing, chosen)

    @contextmanager
    def _locked(self, how: int = fcntl.LOCK_EX) -> Iterator[dict[str, ModelEntry]]:
        """Hold the registry's lock, and yield the records.

        The lock file also marks the folder as ours. So before that file is first created, the state
        is read once, which raises an error if state.json belongs to another program.
        """
        used_before = self.state.lock_path.exists()
        if not used_before:
            self.state.read()
            make_private_folder(self.folder)
        with file_lock(self.state.lock_path, how):
            yield self.state.repair(used_before)

    @contextmanager
    def _transaction(self) -> Iterator[dict[str, ModelEntry]]:
        """Yield the records, and commit them if the block succeeds.

        The files of any versions that the block removed are deleted.
        """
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
        """Mark a version as pending. Returns False if the disk has no room for the marker."""
        try:
            os.close(open_private(self._marker(name, version)))
        except OSError as error:
            if not is_disk_full(error):
                raise
            return False
        return True

    def _clean_up(self) -> None:
        """Remove the files of deleted versions, and those of failed or killed publishers.

        Errors are ignored, because the next change tries again.
        """
        with suppress(OSError), ExitStack() as claims:
            if not any(self.folder.glob(".*.fm-pending")):
                return
            abandoned = []
            with self._locked() as entries:
                listed = _listed(entries)
                for marker in list(self.folder.iterdir()):
                    if pending := _PENDING.fullmatch(marker.name):
                        with suppress(BlockingIOError):  # Its publisher is still at work.
                            claims.enter_context(file_lock(marker, _NON_BLOCKING))
                            if (version := (pending[1], int(pending[2]))) in listed:
                                marker.unlink()
                            elif marker.exists():  # Another cleaner may have just finished.
                                abandoned.append(version)
            for version in abandoned:
                remove_partials(self.path(*version))
                self.path(*version).unlink(missing_ok=True)
                self._marker(*version).unlink()
