"""Open compressed files. The compression is detected from the magic bytes, not the file name."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import IO, Any

from fm_core.errors import DataError
from fm_core.file_discovery import is_marker

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
"""What reading a missing or damaged file can raise, with any of the compressions."""
_CODECS: dict[str, tuple[bytes, Any]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY|\x17rE)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "Zstandard": (rb"\x28\xb5\x2f\xfd", zstd.open),
    "zip": (rb"PK(\x03\x04|\x05\x06)", zipfile.ZipFile),
}
"""Each compression's magic bytes, as a pattern, and the function that opens it."""


def detect_compression(start: bytes) -> str | None:
    """Name the compression of a file that starts with these bytes, if it has one."""
    return next((name for name, (magic, _) in _CODECS.items() if re.match(magic, start)), None)


def decompressed(file: IO[bytes], compression: str | None, file_name: str) -> Any:
    """Return a stream of the decompressed bytes. A zip archive must hold exactly one data file."""
    if not compression:
        return file
    _, open_codec = _CODECS[compression]
    if compression != "zip":
        return open_codec(file)
    try:
        archive = open_codec(file)
        names = [member.filename for member in archive.filelist if not member.is_dir()]
        members = [name for name in names if not is_marker(PurePosixPath(name).name)]
        if len(members) == 1:
            return archive.open(members[0])
    except (RuntimeError, ValueError, zipfile.BadZipFile) as error:  # A password is one cause.
        message = f"{file_name} is not a readable zip archive or workbook: {error}."
        raise DataError(message) from None
    if "content.xml" in archive.namelist():
        raise DataError(f"{file_name} is an OpenDocument file. Save it as .xlsx or CSV.")
    advice = "Unpack it, or zip only one."
    raise DataError(f"{file_name} is a zip archive of {len(members):,} files. {advice}")
