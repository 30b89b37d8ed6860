"""Turn any source of rows into parts, which threads or workers can read independently."""

import glob
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from fm_core.data.table import Chunk, Column, Part
from fm_core.encoding.parsing.column_names import match_names
from fm_core.errors import DataError, quoted
from fm_core.file_discovery import data_files, is_marker, partition_cells
from fm_core.io import formats
from fm_core.io.notes import emit_warnings
from fm_core.io.readers import dataframes, matrices, records
from fm_core.io.readers.base import CELL_BYTES
from fm_core.options import check_encoding
from fm_core.parallel.readahead import map_ahead

Source: TypeAlias = Any
"""A file, a folder, a glob or a list of them; a data frame; dicts; a SciPy matrix; or a Chunk."""

BLOCK_BYTES = 16 << 20
"""The default size of a part. From 32 MB, malloc would map fresh pages for every block."""


@dataclass(frozen=True)
class _Files:
    """The files of a source, with the settings that `with_read_options` gave them."""

    paths: list[Path]
    encoding: str | None = None
    shared_partitions: bool = True


def with_read_options(
    source: Source, encoding: str | None, shared_partitions: bool = True
) -> Source:
    """Return the same source, with settings for reading its files.

    `shared_partitions` says whether a Hive-style folder such as `day=1` gives a column even if it
    holds all of the files.
    """
    if encoding is not None:
        check_encoding(encoding)
    elif shared_partitions:
        return source  # It may have settings already.
    return _Files(paths, encoding, shared_partitions) if (paths := files_of(source)) else source


def files_of(source: Source) -> list[Path]:
    """Return the files that a source names, in reading order. Rows in memory have none."""
    if isinstance(source, _Files):
        return source.paths
    named = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | os.PathLike) for name in named):
        return []
    if len(named) > 1:
        named = [name for name in named if not _is_listed_marker(Path(name))] or named
    return [path.absolute() for name in named for path in _expand(os.fspath(name))]


def _is_listed_marker(path: Path) -> bool:
    """Whether a path in a list is a marker, which a shell's `folder/*` would include.

    Other hidden files are read, since the user must have named them.
    """
    return is_marker(path.name) and (not path.name.startswith(".") or path.suffix == ".crc")


def _expand(name: str) -> list[Path]:
    """Return the data files that one path, folder or glob stands for.

    A file's own name may hold brackets, so a name is a glob only if no such file exists. This uses
    `os.path` because pathlib raises an error on an overlong name.
    """
    if os.path.isfile(name):  # noqa: PTH113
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
    """Return at least one part, in row order. Each holds about `block_bytes` of CSV text."""
    if paths := files_of(source):
        return _file_parts(source if isinstance(source, _Files) else _Files(paths), block_bytes)
    if isinstance(source, Chunk):
        return iter([partial(replace, source)])
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return dataframes.polars_parts(source.lazy().collect(), block_bytes)
    if isinstance(source, list | tuple | Mapping):
        rows = [source] if isinstance(source, Mapping) else source
        return records.record_parts(rows, block_bytes)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return dataframes.pandas_parts(source, block_bytes)
    if hasattr(source, "tocsr"):
        return matrices.matrix_parts(source, block_bytes)
    raise DataError(
        f"Rows cannot be read from a {type(source).__name__}. Give a path, a pandas or Polars "
        "frame, a list of dicts or a SciPy sparse matrix."
    )


def _file_parts(source: _Files, block_bytes: int) -> Iterator[Part]:
    """Yield the parts of every file, with its columns spelled as the first file spells them."""
    first: tuple[Path, list[str]] | None = None
    partitions = partition_cells(source.paths, source.shared_partitions)
    for path, cells in zip(source.paths, partitions, strict=True):
        names, table_parts = formats.open_table(path, block_bytes, source.encoding)
        if cells:
            names = names and [*names, *_missing_names(cells, names)]
        first = first or ((path, names) if names else None)
        spellings = {}
        if names and first and set(names) != set(first[1]):
            spellings = match_names(names, first[1])
            renamed = [spellings.get(name, name) for name in names]
            if sorted(renamed) != sorted(first[1]):
                odd = min({*renamed} ^ {*first[1]} or {*names} ^ {*first[1]})
                raise DataError(f"Only one of {first[0].name} and {path.name} has {quoted(odd)}.")
        yield from (partial(_read_aligned, part, cells, spellings) for part in table_parts)


def _missing_names(wanted: Collection[str], present: Collection[str]) -> list[str]:
    """Return the wanted names that match no present name, even in another spelling."""
    found = match_names(wanted, present)
    return [name for name in wanted if name not in found]


def _read_aligned(part: Part, cells: dict[str, str | None], spellings: dict[str, str]) -> Chunk:
    """Read a part, add a constant column for each partition cell that it lacks, and rename."""
    chunk = part()
    columns = dict(chunk.columns)
    if cells and chunk.sparse is None:
        for name in _missing_names(cells, chunk.columns):
            value = pl.Series([cells[name]], dtype=pl.String)
            columns[name] = Column(value, np.zeros(chunk.n_rows, np.uint32))
    return replace(chunk, columns={spellings.get(name, name): c for name, c in columns.items()})


def chunks(source: Source) -> Iterator[Chunk]:
    """Read the chunks on threads and yield them in order. Then warn of whatever was skipped."""
    notes: list[str] = []
    for chunk in map_ahead(call, parts(source), pl.thread_pool_size()):
        notes += chunk.notes
        yield chunk
    emit_warnings(notes)


def estimate_size(source: Source) -> int:
    """Estimate the bytes that the rows would take as CSV."""
    if paths := files_of(source):
        return sum(map(formats.text_size, paths))
    if isinstance(source, Chunk):
        entries = len(source.sparse.indices) if source.sparse else 0
        cells = source.n_rows * len(source.columns) + entries
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        cells = source.lazy().select(pl.len()).collect().item() * len(source.collect_schema())
    elif isinstance(source, list | tuple):
        cells = sum(len(row) for row in source if isinstance(row, Mapping))
    else:
        cells = getattr(source, "size", 0)  # In pandas and SciPy, this counts the stored cells.
    return cells * CELL_BYTES
