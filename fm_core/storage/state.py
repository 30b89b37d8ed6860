"""Read and write models/state.json, which says which versions exist and which are served.

A backup copy is written before each change of the file, so one of the two is always whole. That
lets a reader survive damage, and lets a writer on a full disk overwrite each file in place.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fm_core.errors import ArtifactError
from fm_core.storage.atomic import atomic_write, is_disk_full, overwrite, quarantine
from fm_core.storage.entries import ModelEntry, summarise

FORMAT = 1
_VERSION_FILE = re.compile(r"[\w-]+/[1-9][0-9]*\.fm")


class RegistryState(NamedTuple):
    """The record of every model, by name."""

    entries: dict[str, ModelEntry]
    problem: str | None = None
    """Why the records did not come from state.json, if they did not."""


class StateFile:
    """state.json and its backup copy.

    Reading needs no lock and writes nothing. Writing needs the registry's lock.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.path = folder / "state.json"
        self.copy_path = folder / ".state-copy"
        self.lock_path = folder / ".lock"

    def read(self) -> RegistryState:
        """Read the state from state.json, or else from its copy, or else from the model files."""
        return self._read(used_before=self.lock_path.exists())

    def _read(self, used_before: bool) -> RegistryState:
        """Read the state, given whether the folder already had our lock file.

        Without one, the folder was never ours. Its model files are then the user's, and are not
        listed.
        """
        try:
            return RegistryState(_parse(self.path.read_bytes()))
        except FileNotFoundError:
            fault = "missing"
        except (ValueError, IsADirectoryError):
            fault = "damaged"
        with suppress(FileNotFoundError, ValueError):
            entries = _parse(self.copy_path.read_bytes())
            return RegistryState(entries, f"models/state.json is {fault}, so its copy is used.")
        if used_before and (entries := self._rebuild()):
            problem = (
                f"models/state.json is {fault} and has no copy, so the versions are listed from "
                "their files. The newest of each model serves; promote another if that is wrong."
            )
            return RegistryState(entries, problem)
        if fault == "missing":
            return RegistryState({})
        raise ArtifactError(
            "models/state.json is damaged, or another program wrote it. "
            "Restore it from a backup, or set FM_HOME to another folder."
        )

    def repair(self, used_before: bool) -> dict[str, ModelEntry]:
        """Read the state, and store it again if state.json is missing or damaged."""
        state = self._read(used_before)
        if state.problem and self.path.exists():
            quarantine(self.path)
        if not self.path.exists():
            # The copy is left, as it may be all there is.
            self._write_main(_serialise(state.entries))
        return state.entries

    def write(self, entries: dict[str, ModelEntry]) -> None:
        """Write the copy and then state.json. If that fails, the copy is rolled back."""
        text = _serialise(entries)
        self._write_copy(text)
        try:
            self._write_main(text)
        except OSError:
            with suppress(OSError, ValueError):
                self.refresh_copy()
            raise

    def refresh_copy(self) -> None:
        """Make the copy match state.json. Raises ValueError if state.json is damaged."""
        text = self.path.read_bytes()
        _parse(text)
        self._write_copy(text)

    def _write_copy(self, text: bytes) -> None:
        """Update the copy. A full disk is ignored, so that a model can still be deleted."""
        try:
            if not self.copy_path.exists() or self.copy_path.read_bytes().strip() != text.strip():
                overwrite(self.copy_path, text)
        except OSError as error:
            if not is_disk_full(error):
                raise

    def _write_main(self, text: bytes) -> None:
        """Replace state.json atomically, or overwrite it in place if the disk is full."""
        try:
            with atomic_write(self.path, private=True) as file:
                file.write(text)
        except OSError as error:
            if not (is_disk_full(error) and self.path.exists()):
                raise
            overwrite(self.path, text)

    def _rebuild(self) -> dict[str, ModelEntry]:
        """List the versions from their files, with the newest of each model serving.

        `artifact` is imported late because it imports NumPy, which most commands do not need.
        """
        from fm_core.storage import artifact

        entries: dict[str, ModelEntry] = {}
        for path in self._folder.glob("*/*.fm"):
            name = path.parent.name
            if _VERSION_FILE.fullmatch(f"{name}/{path.name}") and path.is_file():
                with suppress(ArtifactError, KeyError):  # The file is not one of our models.
                    report = artifact.read_manifest(path)["report"]
                    summary = summarise(report, int(path.stem), path.stat().st_mtime, None)
                    entries.setdefault(name, ModelEntry(name)).add(summary | {"recovered": True})
        for entry in entries.values():
            entry.promotions = entry.numbers
        return entries


def _serialise(entries: dict[str, ModelEntry]) -> bytes:
    return json.dumps({"format": FORMAT, "models": list(map(vars, entries.values()))}).encode()


def _parse(text: bytes) -> dict[str, ModelEntry]:
    """Parse the text of state.json. Raises ValueError if it is damaged or is not ours."""
    try:
        state = json.loads(text)
        if state["format"] > FORMAT:
            raise ArtifactError(
                f"The models are stored in format {state['format']}, and this release reads "
                f"up to format {FORMAT}. Upgrade fm-service."
            )
        if state != {"format": FORMAT, "models": list(state["models"])}:
            raise ValueError("it is another program's state")
        entries = {entry["name"]: ModelEntry(**entry) for entry in state["models"]}
        if not all(set(entry.promotions) <= set(entry.numbers) for entry in entries.values()):
            raise ValueError("a promoted version is not listed")
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("it has another structure") from error
    return entries
