"""Tell a file's format from its content."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fm_core.data.table import SPARSE_LABEL, Chunk, Part
from fm_core.errors import DataError
from fm_core.io import blocks, compression, decoding, delimited, frames, records, sparse
from fm_core.io.notes import with_notes

_HEAD_BYTES = 1 << 20
_PARQUET = b"PAR1\x15"
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an .xls or password-protected workbook",
    rb"%PDF-": "a PDF document",
    rb"\x04\x22\x4d\x18": "compressed with LZ4",
    rb"\xff\x06\0\0sNaPpY|\x82SNAPPY": "compressed with Snappy",
    rb"\x1f\x9d": "compressed with Unix compress",
    rb"7z\xbc\xaf": "a 7-Zip archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"(?s).{257}ustar(\0| {2}\0)": "a tar archive",
}
_BY_SUFFIX = {
    ".snappy": "Snappy",
    ".br": "Brotli",
    ".deflate": "Deflate",
    ".lzo": "LZO",
    ".lz4": "LZ4",
}
_JSON_ARRAY = re.compile(rb"\s*\[\s*(\{|\]\s*$)")
_JSON_LINES = re.compile(rb'\s*\{\s*["}]')
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_SPARSE_SUFFIXES = {".libsvm", ".libfm", ".svm", ".libffm", ".ffm"}


class Table(NamedTuple):
    names: list[str] | None  # None where each row names its own columns
    parts: Iterator[Part]


def open_table(path: Path, block_bytes: int, encoding: str | None = None) -> Table:
    start = _start_of(path)
    if start.startswith(_PARQUET):
        return Table(frames.parquet_shape(path)[1], frames.parquet_parts(path, block_bytes))
    if compression.is_workbook(path):
        from fm_core.io.workbook import workbook_parts  # seldom needed

        return Table(*workbook_parts(path, block_bytes))
    file = blocks.TextFile(path, encoding)
    head = file.head(_HEAD_BYTES)
    _check_is_text(path, head, compression.compression_of(start))
    names, parts = _open_text(file, head, block_bytes)
    return Table(names, _noting_encoding(file, parts))


def _open_text(file: blocks.TextFile, head: bytes, block_bytes: int) -> Table:
    suffixes = {suffix.lower() for suffix in file.path.suffixes[-2:]}
    if _JSON_ARRAY.match(head):
        return Table(None, records.json_array_parts(file, block_bytes))
    if _JSON_LINES.match(head) or suffixes & _JSON_SUFFIXES:
        return Table(None, records.json_lines_parts(file, block_bytes))
    if (form := sparse.sparse_form(head)) or suffixes & _SPARSE_SUFFIXES:
        parts = sparse.sparse_file_parts(file, form or "libsvm", block_bytes)
        return Table([SPARSE_LABEL, f"{form or 'libsvm'} entries"], parts)
    layout = delimited.find_layout(next(blocks.blocks(file, _HEAD_BYTES)))
    return Table([*layout.names.values()], delimited.csv_parts(file, layout, block_bytes))


def _noting_encoding(file: blocks.TextFile, parts: Iterator[Part]) -> Iterator[Part]:
    """A few words of Polish or Turkish can pass for Windows-1252, so that choice is reported."""
    note = f"{file.path.name}: read as Windows-1252. If that is wrong, set the option encoding."
    for part in parts:
        if file.found == decoding.WINDOWS:
            yield partial(_noted, part, note)
            yield from parts
        else:
            yield part


def _noted(part: Part, note: str) -> Chunk:
    return with_notes(part(), note)


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(16)
    except OSError as error:
        raise DataError(f"{path.name} cannot be read: {error.strerror}.") from None


def _check_is_text(path: Path, head: bytes, packed_by: str | None) -> None:
    if not head.strip():
        raise DataError(f"{path.name} is empty.")
    if packed_by and (head.startswith(_PARQUET) or compression.compression_of(head)):
        raise DataError(f"{path.name} is packed with {packed_by} but holds no text. Unpack it.")
    kind = next((kind for magic, kind in _FOREIGN.items() if re.match(magic, head)), None)
    if not kind and path.suffix in _BY_SUFFIX:  # these have no mark of their own
        kind = f"compressed with {_BY_SUFFIX[path.suffix]}"
    if kind or b"\0" in head.lstrip()[: blocks.end_of_line(head.lstrip(), 1)]:
        raise DataError(
            f"{path.name} is {kind or 'not text'}. Save it as CSV, JSON Lines, libsvm or libffm, "
            "gzipped if you like, or as Parquet or .xlsx."
        )


def text_size(path: Path) -> int:
    """About how many bytes the file's rows would take as CSV."""
    start, size = _start_of(path), path.stat().st_size
    if start.startswith(_PARQUET):
        n_rows, names = frames.parquet_shape(path)
        return n_rows * len(names) * frames.CELL_BYTES
    if compression.is_workbook(path):
        return 2 * size
    if packed_by := compression.compression_of(start):
        # Few formats record the unpacked length, so measure the ratio on a sample.
        with suppress(*compression.READ_ERRORS), path.open("rb") as file:  # reading reports damage
            stream = compression.unpacked(file, packed_by, path.name)
            return len(stream.read(4 * _HEAD_BYTES)) * size // file.tell()
    return size
