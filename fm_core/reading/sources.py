"""Any source of rows, as parts that threads or workers read on their own."""

import glob
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from operator import call
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import polars as pl

from fm_core.errors import DataError, quoted
from fm_core.reading import files, frames, records, sparse
from fm_core.reading.notes import warn_of
from fm_core.table import Chunk, Part

# A path, a glob or a list of them; a pandas or Polars frame; dicts; a SciPy matrix; or a Chunk.
Source: TypeAlias = Any
Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_BYTES = 16 << 20  # from 32 MB, malloc asks the system for fresh pages for every block


def files_of(source: Source) -> list[Path]:
    """The files that a source names, in reading order. None for rows held in memory."""
    named = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | os.PathLike) for name in named):
        return []
    return [path for name in named for path in _matching(os.fspath(name))]


def _matching(name: str) -> list[Path]:
    # A file's own name may hold brackets, so it is a pattern only if no such file exists.
    if os.path.isfile(name):  # noqa: PTH113  (Path.is_file raises on an overlong name)
        return [Path(name).absolute()]
    if os.path.isdir(name):  # noqa: PTH112
        raise DataError(f"{quoted(name)} is a folder. Name its files, as in 'folder/*.csv'.")
    if os.path.exists(name):  # noqa: PTH110
        raise DataError(f"{quoted(name)} is a pipe or device. Save its rows to a file first.")
    found = [] if "\0" in name else sorted(glob.glob(name, recursive=True))  # noqa: PTH207
    if paths := [path.absolute() for path in map(Path, found) if path.is_file()]:
        return paths
    raise DataError(f"No file matches {quoted(name)}.")


def parts(source: Source, block_bytes: int = BLOCK_BYTES) -> Iterator[Part]:
    """At least one part, in row order. Each holds about `block_bytes` of CSV text."""
    if paths := files_of(source):
        return _file_parts(paths, block_bytes)
    if isinstance(source, Chunk):
        return iter([partial(replace, source)])
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return frames.polars_parts(source.lazy().collect(), block_bytes)
    if isinstance(source, list | tuple | Mapping):
        return records.record_parts(
            [source] if isinstance(source, Mapping) else source, block_bytes
        )
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return frames.pandas_parts(source, block_bytes)
    if hasattr(source, "tocsr"):
        return sparse.matrix_parts(source, block_bytes)
    raise DataError(
        f"Rows cannot be read from a {type(source).__name__}. Give a path, a pandas or Polars "
        "frame, a list of dicts or a SciPy sparse matrix."
    )


def _file_parts(paths: list[Path], block_bytes: int) -> Iterator[Part]:
    """The parts of every file, with columns spelled as the first file spells them."""
    first: tuple[Path, list[str]] | None = None
    for path in paths:
        names, table_parts = files.open_table(path, block_bytes)
        first = first or ((path, names) if names else None)
        if not names or not first or set(names) == set(first[1]):
            yield from table_parts
            continue
        spellings = {name.casefold(): name for name in first[1]}
        renamed = {name: spellings.get(name.casefold(), name) for name in names}
        if sorted(renamed.values()) != sorted(first[1]):
            odd = min({*renamed.values()} ^ {*first[1]} or {*names} ^ {*first[1]})
            raise DataError(f"Only one of {first[0].name} and {path.name} has {quoted(odd)}.")
        yield from (partial(_renamed, part, renamed) for part in table_parts)


def _renamed(part: Part, names: dict[str, str]) -> Chunk:
    chunk = part()
    return replace(chunk, columns={names[name]: cells for name, cells in chunk.columns.items()})


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """map() on threads, in order, with at most one result waiting for each thread."""
    threads, items = threads or pl.thread_pool_size(), iter(items)
    first_two = list(islice(items, 2))
    if threads == 1 or len(first_two) < 2:
        yield from map(function, chain(first_two, items))
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in chain(first_two, items):
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def chunks(source: Source, threads: int | None = None) -> Iterator[Chunk]:
    """The chunks in order, and then a DataWarning for each thing that the readers skipped."""
    notes: list[str] = []
    for chunk in map_ahead(call, parts(source), threads):
        notes += chunk.notes
        yield chunk
    warn_of(notes)


def size_of(source: Source) -> int:
    """About how many bytes the rows would take as CSV."""
    if paths := files_of(source):
        return sum(map(files.text_size, paths))
    if isinstance(source, Chunk):
        cells = source.height * len(source.columns) + (
            len(source.sparse.ids) if source.sparse else 0
        )
    elif isinstance(source, pl.LazyFrame):
        cells = source.select(pl.len()).collect().item() * len(source.collect_schema())
    elif isinstance(source, pl.DataFrame):
        cells = source.height * source.width
    elif isinstance(source, list | tuple):
        cells = sum(len(row) for row in source if isinstance(row, Mapping))
    else:
        cells = getattr(source, "size", 0)  # pandas and SciPy count the cells that they store
    return cells * frames.CELL_BYTES
