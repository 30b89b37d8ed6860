"""Tell a file's format from its content."""

import gzip
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fm_core.errors import DataError
from fm_core.reading import blocks, delimited, frames, records, sparse
from fm_core.table import SPARSE_LABEL, Part

_HEAD_BYTES = 1 << 20
_PARQUET, _ZIP = b"PAR1\x15", b"PK\x03\x04"
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an .xls or password-protected workbook",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"%PDF-": "a PDF document",
}
_JSON_ARRAY = re.compile(rb"\s*\[\s*(\{|\]\s*$)")
_JSON_LINES = re.compile(rb'\s*\{\s*["}]')
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_SPARSE_SUFFIXES = {".libsvm", ".libfm", ".svm", ".libffm", ".ffm"}


class Table(NamedTuple):
    names: list[str] | None  # None where each row names its own columns
    parts: Iterator[Part]


def open_table(path: Path, block_bytes: int) -> Table:
    head = blocks.head_of(path, _HEAD_BYTES)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if head.startswith(_PARQUET):
        return Table(frames.parquet_shape(path)[1], frames.parquet_parts(path, block_bytes))
    if head.startswith(_ZIP):
        from fm_core.reading.workbook import workbook_parts  # seldom needed

        return Table(*workbook_parts(path, block_bytes))
    _check_is_text(path, head)
    if _JSON_ARRAY.match(head):
        return Table(None, records.json_array_parts(path, block_bytes))
    if _JSON_LINES.match(head) or suffixes & _JSON_SUFFIXES:
        return Table(None, records.json_lines_parts(path, block_bytes))
    if (form := sparse.sparse_form(head)) or suffixes & _SPARSE_SUFFIXES:
        parts = sparse.sparse_file_parts(path, form or "libsvm", block_bytes)
        return Table([SPARSE_LABEL, f"{form or 'libsvm'} entries"], parts)
    if len(head) >= _HEAD_BYTES:
        head = next(blocks.blocks(path, _HEAD_BYTES)).read()  # whole lines only
    layout = delimited.find_layout(path, head)
    return Table([*layout.names.values()], delimited.csv_parts(path, layout, block_bytes))


def _check_is_text(path: Path, head: bytes) -> None:
    if not head.strip():
        raise DataError(f"{path.name} is empty.")
    kind = next((kind for magic, kind in _FOREIGN.items() if head.startswith(magic)), None)
    if kind or b"\0" in head.lstrip()[: blocks.end_of_line(head.lstrip(), 1)]:
        raise DataError(
            f"{path.name} is {kind or 'not text'}. Save it as CSV, JSON Lines, libsvm or libffm, "
            "gzipped if you like, or as Parquet or .xlsx."
        )


def text_size(path: Path) -> int:
    """About how many bytes the file's rows would take as CSV."""
    size = path.stat().st_size
    with path.open("rb") as file:
        magic = file.peek(len(_PARQUET))
        if magic.startswith(_PARQUET):
            height, names = frames.parquet_shape(path)
            return height * len(names) * frames.CELL_BYTES
        if magic.startswith(blocks.GZIP_MAGIC):
            # The length in a gzip trailer wraps at 4 GB, so measure the ratio on a sample.
            with suppress(*blocks.READ_ERRORS):  # reading reports the damage
                return len(gzip.GzipFile(fileobj=file).read(4 * _HEAD_BYTES)) * size // file.tell()
    return 2 * size if magic.startswith(_ZIP) else size
