"""File discovery: find the data files in a folder or glob, and their Hive partition columns."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from urllib.parse import unquote

from fm_core.errors import DataError

_MARKER = re.compile(
    r"\..*|_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_.*|_temporary|__MACOSX"
    r"|.*\.crc|.*_\$folder\$|Thumbs\.db|desktop\.ini|~\$.*"
)
"""The names of marker files, which Spark, Hadoop, Excel and file managers leave beside data."""
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

PathCheck = Callable[[Path], None]
"""A function that raises an error to refuse a file or folder before it is opened."""


def is_marker(name: str) -> bool:
    """Whether a file or folder of this name holds no rows. A table format's log is refused."""
    if name in _TABLE_LOGS:
        raise DataError(
            f"The folder is a {_TABLE_LOGS[name]} table, whose files may still hold deleted rows. "
            "Export it as Parquet."
        )
    return bool(_MARKER.fullmatch(name))


def data_files(
    pattern: PurePath, matches: Iterable[Path], check: PathCheck = lambda _: None
) -> list[Path]:
    """Return the data files among a glob's matches or inside a folder, each only once.

    If the matches include files, only partition folders such as `country=DE` are entered.
    """
    kept = []
    for path in matches:
        check(path)
        if not any(is_marker(name) for name in path.parts if name not in pattern.parts):
            kept.append(path)
    if any(path.is_file() for path in kept):
        kept = [path for path in kept if not path.is_dir() or _PARTITION.fullmatch(path.name)]
    entered: set[Path] = set()
    return list(dict.fromkeys(file for path in kept for file in _walk(path, check, entered)))


def _walk(path: Path, check: PathCheck, entered: set[Path]) -> Iterator[Path]:
    """Yield the data files at or below `path`, in name order.

    Empty files are skipped, since Spark leaves one for a task that had no rows. A broken link is an
    error, since it stands for lost rows. `entered` records the folders seen, in case links form a
    loop.
    """
    check(path)
    try:
        size = path.stat().st_size
        inner = sorted(path.iterdir()) if path.is_dir() and path.resolve() not in entered else []
    except OSError as error:
        raise DataError(f"{path.name} cannot be read: {error.strerror}.") from None
    if size and path.is_file():
        yield path
    if inner:
        entered.add(path.resolve())
    for entry in inner:
        if not is_marker(entry.name):
            yield from _walk(entry, check, entered)


def partition_cells(files: Sequence[Path], shared: bool) -> list[dict[str, str | None]]:
    """Return, for each file, the cells that folders such as `country=DE` give to its rows.

    With `shared`, the nearest partition folders that hold all the files count too.
    """
    root = Path(os.path.commonpath([file.parent for file in files]))
    while shared and _PARTITION.fullmatch(root.name):
        root = root.parent
    found = [_cells_of(file.parent.relative_to(root)) for file in files]
    absent = {name: None for cells in found for name in cells}
    return [absent | cells for cells in found]


def _cells_of(folder: Path) -> dict[str, str | None]:
    """Return the cell that each partition folder on this path gives, by column name."""
    pairs = [match.groups() for match in map(_PARTITION.fullmatch, folder.parts) if match]
    return {unquote(key): None if cell == _NULL_PARTITION else unquote(cell) for key, cell in pairs}
