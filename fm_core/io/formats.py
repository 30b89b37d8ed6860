"""Detect a file's format from its content, and open it with that format's reader."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from fm_core.data.table import SPARSE_LABEL, Chunk, Part
from fm_core.errors import DataError
from fm_core.io.notes import with_notes
from fm_core.io.readers import json, libsvm, parquet
from fm_core.io.readers.base import CELL_BYTES
from fm_core.io.readers.csv.reader import csv_parts
from fm_core.io.readers.csv.sniffer import sniff
from fm_core.io.text.blocks import TextFile, nth_line_end, read_blocks
from fm_core.io.text.charset import WINDOWS_1252
from fm_core.io.text.compression import READ_ERRORS, decompressed, detect_compression

_HEAD_BYTES = 1 << 20
_PARQUET_MAGIC = b"PAR1\x15"
_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an .xls or password-protected workbook",
    rb"%PDF-": "a PDF document",
    rb"\x04\x22\x4d\x18": "compressed with LZ4",
    rb"\xff\x06\0\0sNaPpY|\x82SNAPPY": "compressed with Snappy",
    rb"\x1f\x9d": "compressed with Unix compress",
    rb"7z\xbc\xaf": "a 7-Zip archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"(?s).{257}ustar(\0| {2}\0)": "a tar archive",
}
"""The magic bytes of formats that are recognised only to name them in an error."""
_UNSUPPORTED_SUFFIXES = {
    ".snappy": "Snappy",
    ".br": "Brotli",
    ".deflate": "Deflate",
    ".lzo": "LZO",
    ".lz4": "LZ4",
}
"""These compressions may have no magic bytes, so the file name has to tell."""
_JSON_ARRAY = re.compile(rb"\s*\[\s*(\{|\]\s*$)")
_JSON_LINES = re.compile(rb'\s*\{\s*["}]')
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_SPARSE_SUFFIXES = {".libsvm", ".libfm", ".svm", ".libffm", ".ffm"}

OpenedTable = tuple[list[str] | None, Iterator[Part]]
"""A file's column names and its parts. The names are None if each row names its own."""


def open_table(path: Path, block_bytes: int, encoding: str | None = None) -> OpenedTable:
    """Open a file of any format. The Excel reader is imported late, as it is seldom needed."""
    container = _detect_container(path)
    if container == "Parquet":
        return parquet.parquet_shape(path)[1], parquet.parquet_parts(path, block_bytes)
    if container == "Excel":
        from fm_core.io.readers.excel.reader import SheetTable

        sheet = SheetTable(path)
        return [*sheet.names.values()], sheet.parts(block_bytes)
    file = TextFile(path, encoding)
    head = file.head(_HEAD_BYTES)
    _check_is_text(path, head, container)
    names, parts = _open_text(file, head, block_bytes)
    return names, _note_encoding(file, parts)


def _open_text(file: TextFile, head: bytes, block_bytes: int) -> OpenedTable:
    """Pick the reader for a text file from its first bytes, `head`, or else from its suffix."""
    suffixes = {suffix.lower() for suffix in file.path.suffixes[-2:]}
    if _JSON_ARRAY.match(head):
        return None, json.json_array_parts(file, block_bytes)
    if _JSON_LINES.match(head) or suffixes & _JSON_SUFFIXES:
        return None, json.json_lines_parts(file, block_bytes)
    if (form := libsvm.detect_format(head)) or suffixes & _SPARSE_SUFFIXES:
        parts = libsvm.libsvm_parts(file, form or "libsvm", block_bytes)
        return [SPARSE_LABEL, f"{form or 'libsvm'} entries"], parts
    layout = sniff(next(read_blocks(file, _HEAD_BYTES)))
    return [*layout.names.values()], csv_parts(file, layout, block_bytes)


def _note_encoding(file: TextFile, parts: Iterator[Part]) -> Iterator[Part]:
    """Add a note to the first part that is read as Windows-1252.

    A few words of Polish or Turkish can pass for that encoding, so the user is told of the guess.
    """
    note = f"{file.path.name}: read as Windows-1252. If that is wrong, set the option encoding."
    for part in parts:
        if file.detected == WINDOWS_1252:
            yield partial(_read_with_note, part, note)
            yield from parts
        else:
            yield part


def _read_with_note(part: Part, note: str) -> Chunk:
    return with_notes(part(), note)


def _detect_container(path: Path) -> str | None:
    """Return "Parquet", "Excel" or the name of a compression, or None for any other file.

    A damaged zip archive is not reported here, because reading it gives a clearer error.
    """
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise DataError(f"{path.name} cannot be read: {error.strerror}.") from None
    compression = detect_compression(start)
    if compression == "zip":
        with suppress(*READ_ERRORS, RuntimeError, ValueError), ZipFile(path) as archive:
            if "[Content_Types].xml" in archive.namelist():
                return "Excel"
    return "Parquet" if start.startswith(_PARQUET_MAGIC) else compression


def _check_is_text(path: Path, head: bytes, codec: str | None) -> None:
    """Refuse a file that is empty or binary, and say what it seems to be."""
    if not head.strip():
        raise DataError(f"{path.name} is empty.")
    if codec and (head.startswith(_PARQUET_MAGIC) or detect_compression(head)):
        raise DataError(f"{path.name} is packed with {codec} but holds no text. Unpack it.")
    kind = next((kind for magic, kind in _UNSUPPORTED.items() if re.match(magic, head)), None)
    if not kind and path.suffix in _UNSUPPORTED_SUFFIXES:
        kind = f"compressed with {_UNSUPPORTED_SUFFIXES[path.suffix]}"
    if kind or b"\0" in head.lstrip()[: nth_line_end(head.lstrip(), 1)]:
        raise DataError(
            f"{path.name} is {kind or 'not text'}. Save it as CSV, JSON Lines, libsvm or libffm, "
            "gzipped if you like, or as Parquet or .xlsx."
        )


def text_size(path: Path) -> int:
    """Estimate the bytes that the file's rows would take as CSV.

    Few compressions record the original length, so the ratio is measured on a sample. Any damage is
    left for the reader to report.
    """
    container, size = _detect_container(path), path.stat().st_size
    if container == "Parquet":
        n_rows, names = parquet.parquet_shape(path)
        return n_rows * len(names) * CELL_BYTES
    if container == "Excel":
        return 2 * size
    if container:
        with suppress(*READ_ERRORS), path.open("rb") as file:
            sample = decompressed(file, container, path.name).read(4 * _HEAD_BYTES)
            return len(sample) * size // file.tell()
    return size
