"""SQLite databases for the state that workers share. A damaged or deleted one starts again."""

import json
import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from app.logs import log_event
from fm_core.storage.atomic import quarantine
from fm_core.storage.locks import file_lock
from fm_core.storage.permissions import create_private, make_private_folder

_creation_lock = threading.Lock()
"""Closing any descriptor of a file drops the SQLite locks that this process holds on it."""


class DamagedDatabaseError(sqlite3.OperationalError):
    """The database is damaged. `Database` sets it aside before a caller sees this."""


class Database:
    """One SQLite file, which is created when needed and set aside when it is damaged.

    Args:
        path: The file.
        schema: The statements that fill a new database.
        check: A function that may raise to refuse an existing database.
        expected: Whether the file should already exist, in which case its loss is logged.
        durable: Whether commits wait for the disk.
        timeout: The seconds to wait for another writer.
    """

    def __init__(
        self,
        path: Path,
        schema: list[str],
        check: Callable[[sqlite3.Connection], None] = lambda _: None,
        *,
        expected: bool = False,
        durable: bool = True,
        timeout: float = 30,
    ) -> None:
        self.path, self._schema, self._check = path, schema, check
        self._expected, self._durable, self._timeout = expected, durable, timeout
        self._failing = False

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a new connection that holds the write lock, and commit if the block succeeds.

        A database that is found damaged on opening is replaced, and opened once more.
        Raises sqlite3.OperationalError if the database cannot be used.
        """
        try:
            with ExitStack() as stack:
                try:
                    connection = stack.enter_context(self._connect())
                except DamagedDatabaseError:
                    connection = stack.enter_context(self._connect())
                yield connection
                has_written = connection.total_changes > 0
        except DamagedDatabaseError:
            raise
        except sqlite3.OperationalError as error:
            if not self._failing:
                reason = f"{self.path.name} cannot be used: {error}."
                log_event("database_unavailable", logging.ERROR, reason=reason)
            self._failing = True
            raise
        if has_written:  # Reads go on working on a full or read-only disk.
            self._failing = False

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        inode = self._ensure_file()
        try:
            uri = f"{self.path.as_uri()}?mode=rw"
            connection = sqlite3.connect(uri, timeout=self._timeout, isolation_level=None, uri=True)
            with closing(connection), connection:
                connection.row_factory = sqlite3.Row
                connection.text_factory = bytes.decode  # Bad text raises UnicodeDecodeError.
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
            reason = f"{self.path.name} was damaged, and starts again empty"
            raise DamagedDatabaseError(reason) from error
        if is_new and self._expected:
            reason = f"{self.path.name} was missing or empty, so its records are lost."
            log_event("database_missing", logging.ERROR, reason=reason)
        self._expected = True

    def _ensure_file(self) -> int:
        """Create the file if needed, and return its inode. SQLite would let everyone read it."""
        try:
            with _creation_lock:
                if not self.path.exists():
                    make_private_folder(self.path.parent)
                    with suppress(FileExistsError):
                        os.close(create_private(self.path))
            return self.path.stat().st_ino
        except OSError as error:
            raise sqlite3.OperationalError(error.strerror) from error

    def _set_aside(self, inode: int) -> None:
        """Rename the damaged file, unless another worker has already replaced it."""
        try:
            with file_lock(self.path.with_name(f".{self.path.name}.lock")):
                if self.path.exists() and self.path.stat().st_ino == inode:
                    kept = quarantine(self.path)
                    reason = f"{self.path.name} is damaged. It is kept as {kept.name}."
                    log_event("database_damaged", logging.ERROR, reason=reason)
        except OSError as error:
            reason = f"it is damaged, and cannot be moved ({error.strerror})"
            raise sqlite3.OperationalError(reason) from error
        self._expected = False


def check_integrity(connection: sqlite3.Connection) -> None:
    """Read every page, so that damage is found now and not by a later request."""
    if connection.execute("PRAGMA quick_check(1)").fetchall()[0][0] != "ok":
        raise DamagedDatabaseError


def _is_damage(error: Exception) -> bool:
    if isinstance(error, DamagedDatabaseError | ValueError):
        return True
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_bad_header = str(error) == "unsupported file format"  # SQLite has no code for this one.
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or is_bad_header
