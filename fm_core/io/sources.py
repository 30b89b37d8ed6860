"""Any source of rows, as parts that threads or workers read on their own."""

import glob
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from operator import call
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from fm_core.data.table import Chunk, Column, Part
from fm_core.encoding.parsing.column_names import pair_up
from fm_core.errors import DataError, quoted
from fm_core.io import files, frames, records, sparse
from fm_core.io.notes import warn_of
from fm_core.io.paths import data_files, is_marker, partition_cells
from fm_core.options import check_encoding

# A file, a folder, a glob or a list of them; a frame; dicts; a SciPy matrix; or a Chunk.
Source: TypeAlias = Any
Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_BYTES = 16 << 20  # from 32 MB, malloc asks the system for fresh pages for every block


@dataclass(frozen=True)
class _Files:
    paths: list[Path]
    encoding: str | None = None
    shared_partitions: bool = True


def read_with(source: Source, encoding: str | None, shared_partitions: bool = True) -> Source:
    """The same source, with settings for reading its files.

    `shared_partitions` says whether a folder such as `day=1` that holds all the files is a column.
    """
    if encoding is not None:
        check_encoding(encoding)
    elif shared_partitions:
        return source  # which may have settings already
    return _Files(paths, encoding, shared_partitions) if (paths := files_of(source)) else source


def files_of(source: Source) -> list[Path]:
    """The files that a source names, in reading order. None for rows held in memory."""
    if isinstance(source, _Files):
        return source.paths
    named = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | os.PathLike) for name in named):
        return []
    # A shell expands folder/* to the markers too.
    named = [name for name in named if len(named) == 1 or not _is_marker(Path(name))] or named
    return [path.absolute() for name in named for path in _matching(os.fspath(name))]


def _is_marker(path: Path) -> bool:
    return is_marker(path.name) and (not path.name.startswith(".") or path.suffix == ".crc")


def _matching(name: str) -> list[Path]:
    # A file's own name may hold brackets, so it is a pattern only if no such file exists.
    if os.path.isfile(name):  # noqa: PTH113  (Path.is_file raises on an overlong name)
        return [Path(name)]
    if os.path.isdir(name):  # noqa: PTH112
        if paths := data_files(Path(name), [Path(name)]):
            return paths
        raise DataError(f"The folder {quoted(name)} holds no data files.")
    if os.path.exists(name):  # noqa: PTH110
        raise DataError(f"{quoted(name)} is a pipe or device. Save its rows to a file first.")
    found = [] if "\0" in name else sorted(glob.glob(name, recursive=True))  # noqa: PTH207
    if paths := data_files(Path(name), map(Path, found)):
        return paths
    raise DataError(f"No file matches {quoted(name)}.")


def parts(source: Source, block_bytes: int = BLOCK_BYTES) -> Iterator[Part]:
    """At least one part, in row order. Each holds about `block_bytes` of CSV text."""
    if paths := files_of(source):
        return _file_parts(source if isinstance(source, _Files) else _Files(paths), block_bytes)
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


def _file_parts(source: _Files, block_bytes: int) -> Iterator[Part]:
    """The parts of every file, with columns spelled as the first file spells them."""
    first: tuple[Path, list[str]] | None = None
    partitions = partition_cells(source.paths, source.shared_partitions)
    for path, cells in zip(source.paths, partitions, strict=True):
        names, table_parts = files.open_table(path, block_bytes, source.encoding)
        if cells:
            names = names and [*names, *_absent(cells, names)]
            table_parts = (partial(_with_cells, cells, part) for part in table_parts)
        first = first or ((path, names) if names else None)
        if not names or not first or set(names) == set(first[1]):
            yield from table_parts
            continue
        spellings = pair_up(names, first[1])
        renamed = {name: spellings.get(name, name) for name in names}
        if sorted(renamed.values()) != sorted(first[1]):
            odd = min({*renamed.values()} ^ {*first[1]} or {*names} ^ {*first[1]})
            raise DataError(f"Only one of {first[0].name} and {path.name} has {quoted(odd)}.")
        yield from (partial(_renamed, part, renamed) for part in table_parts)


def _absent(wanted: Collection[str], present: Collection[str]) -> list[str]:
    found = pair_up(wanted, present)
    return [name for name in wanted if name not in found]


def _with_cells(cells: dict[str, str | None], part: Part) -> Chunk:
    """The part's rows, which all have these cells too. A column in the file itself comes first."""
    chunk = part()
    if chunk.sparse is not None:
        return chunk
    added = {
        name: Column(pl.Series([cells[name]], dtype=pl.String), np.zeros(chunk.n_rows, np.uint32))
        for name in _absent(cells, chunk.columns)
    }
    return replace(chunk, columns=chunk.columns | added)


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
        cells = source.n_rows * len(source.columns) + (
            len(source.sparse.indices) if source.sparse else 0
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
