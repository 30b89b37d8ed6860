"""What the readers share.

A reader is a function named `FORMAT_parts`, which takes a source and `block_bytes`. It yields at
least one `Part`, in row order. Each part holds about as many rows as `block_bytes` of CSV would,
and can be read on any thread or worker. Bad input raises DataError, and whatever a reader skips
becomes a note on a chunk.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from fm_core.errors import DataError

CELL_BYTES = 8
"""The bytes that a cell usually takes as CSV text."""


def row_ranges(n_rows: int, width: int, block_bytes: int) -> Iterator[slice]:
    """Slice a table into parts. An empty table gets one slice, so that its columns are seen."""
    step = max(1, block_bytes // (CELL_BYTES * max(width, 1)))
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))


@contextmanager
def errors_as_data_error(path: Path, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    """Report Polars' errors, OSError and `errors` as a file that is not a readable `kind`."""
    errors += (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
    try:
        yield
    except errors as error:
        cause = str(error).replace(str(path), path.name).partition("\n")[0][:200]
        raise DataError(f"{path.name} is not a readable {kind}: {cause}") from None
