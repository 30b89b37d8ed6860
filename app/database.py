"""SQLite transactions, for the state that workers share."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

_PATIENCE = 30  # seconds to wait for another writer


@contextmanager
def transaction(path: Path, durable: bool = True) -> Iterator[sqlite3.Connection]:
    """A connection of its own, which commits on success. Writers take turns from the start."""
    with closing(sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None)) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute(f"PRAGMA synchronous = {'EXTRA' if durable else 'OFF'}")
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            yield connection
