"""Open a compressed file as the bytes that it holds. Its first bytes say how it was packed."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fm_core.errors import DataError
from fm_core.io.paths import is_marker

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY|\x17rE)",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK(\x03\x04|\x05\x06)",
}
_OPENERS: dict[str, Any] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "Zstandard": zstd.open,
}


def compression_of(start: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)


def unpacked(file: IO[bytes], compression: str | None, file_name: str) -> Any:
    if compression != "zip":
        return _OPENERS[compression](file) if compression else file
    try:
        archive = zipfile.ZipFile(file)
        members = [
            member
            for member in archive.filelist
            if not member.is_dir() and not is_marker(PurePosixPath(member.filename).name)
        ]
        if len(members) == 1:
            return archive.open(members[0].filename)
    except (RuntimeError, ValueError, zipfile.BadZipFile) as error:  # such as a password
        raise DataError(
            f"{file_name} is not a readable zip archive or workbook: {error}."
        ) from None
    if "content.xml" in archive.namelist():
        raise DataError(f"{file_name} is an OpenDocument file. Save it as .xlsx or CSV.")
    raise DataError(
        f"{file_name} is a zip archive of {len(members):,} files. Unpack it, or zip only one."
    )


def is_workbook(path: Path) -> bool:
    """Whether a file is the kind of zip archive that Excel saves."""
    try:
        with path.open("rb") as file:
            is_zip = compression_of(file.read(4)) == "zip"
            return is_zip and "[Content_Types].xml" in zipfile.ZipFile(file).namelist()
    except (*READ_ERRORS, RuntimeError, ValueError):
        return False  # reading reports the damage
