"""SQLite databases for the state that workers share. A damaged or deleted one starts again."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from app.monitoring.logs import log
from fm_core.storage.atomic import set_aside
from fm_core.storage.locks import locked
from fm_core.storage.permissions import create_private, make_private_folder

# Closing any descriptor of a file drops the SQLite locks that this process holds on it.
_creating = threading.Lock()


class DamagedError(sqlite3.OperationalError):
    """The database is damaged. `Database` sets it aside before a caller sees this."""


class Database:
    """One file. `schema` fills a new one, and `check` may refuse one that is already filled.

    `expected` says that the file should exist, so that the log tells of its loss. `patience` is how
    many seconds to wait for another writer.
    """

    def __init__(
        self,
        path: Path,
        schema: list[str],
        check: Callable[[sqlite3.Connection], None] = lambda _: None,
        *,
        expected: bool = False,
        durable: bool = True,
        patience: float = 30,
    ) -> None:
        self.path, self._schema, self._check = path, schema, check
        self._expected, self._durable, self._patience = expected, durable, patience
        self._failing = False

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A connection of its own, which commits on success. Writers take turns from the start.

        Raises sqlite3.OperationalError if the database cannot be used.
        """
        try:
            with ExitStack() as stack:
                try:
                    connection = stack.enter_context(self._attempt())
                except DamagedError:
                    connection = stack.enter_context(self._attempt())
                yield connection
                has_written = connection.total_changes > 0
        except DamagedError:
            raise
        except sqlite3.OperationalError as error:
            if not self._failing:
                reason = f"{self.path.name} cannot be used: {error}."
                log("database_unavailable", level="error", reason=reason)
            self._failing = True
            raise
        if has_written:  # Reads go on working on a full or read-only disk.
            self._failing = False

    @contextmanager
    def _attempt(self) -> Iterator[sqlite3.Connection]:
        inode = self._create()
        try:
            uri = f"{self.path.as_uri()}?mode=rw"
            connection = sqlite3.connect(
                uri, timeout=self._patience, isolation_level=None, uri=True
            )
            with closing(connection), connection:
                connection.row_factory = sqlite3.Row
                connection.text_factory = bytes.decode  # so that bad text is a UnicodeDecodeError
                connection.execute(f"PRAGMA synchronous = {'EXTRA' if self._durable else 'OFF'}")
                connection.execute("BEGIN IMMEDIATE")
                is_new = not connection.execute("SELECT 1 FROM sqlite_master").fetchall()
                self._check(connection)
                if is_new:
                    for statement in self._schema:
                        connection.execute(statement)
                yield connection
        except (sqlite3.DatabaseError, json.JSONDecodeError, UnicodeDecodeError) as error:
            if not _is_damage(error):
                raise
            self._set_aside(inode)
            raise DamagedError(f"{self.path.name} was damaged, and starts again empty") from error
        if is_new and self._expected:
            reason = f"{self.path.name} was missing or empty, so its records are lost."
            log("database_missing", level="error", reason=reason)
        self._expected = True

    def _create(self) -> int:
        """Make the file if it is missing, because SQLite's own would be readable by all."""
        try:
            with _creating:
                if not self.path.exists():
                    make_private_folder(self.path.parent)
                    with suppress(FileExistsError):
                        os.close(create_private(self.path))
            return self.path.stat().st_ino
        except OSError as error:
            raise sqlite3.OperationalError(error.strerror) from error

    def _set_aside(self, inode: int) -> None:
        try:
            with locked(self.path.with_name(f".{self.path.name}.lock")):
                # Another worker may have replaced the damaged file already.
                if self.path.exists() and self.path.stat().st_ino == inode:
                    kept = set_aside(self.path)
                    reason = f"{self.path.name} is damaged. It is kept as {kept.name}."
                    log("database_damaged", level="error", reason=reason)
        except OSError as error:
            reason = f"it is damaged, and cannot be moved ({error.strerror})"
            raise sqlite3.OperationalError(reason) from error
        self._expected = False


def verify(connection: sqlite3.Connection) -> None:
    """Read every page, so that damage is found now and not by a later request."""
    if connection.execute("PRAGMA quick_check(1)").fetchall()[0][0] != "ok":
        raise DamagedError


def _is_damage(error: Exception) -> bool:
    if isinstance(error, DamagedError | ValueError):
        return True
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_bad_header = str(error) == "unsupported file format"  # SQLite has no code for this one.
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or is_bad_header
