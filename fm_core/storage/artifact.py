"""The model file: a header, a JSON manifest, and then the raw arrays.

The header holds the magic bytes, the format version, and the manifest's length and CRC-32. The
manifest's `arrays` key gives each array's type, shape, offset and CRC-32. Offsets count from the
first aligned byte after the manifest. Unlike a pickle, the file holds nothing that is ever run.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fm_core.errors import ArtifactError
from fm_core.storage.atomic import atomic_write
from fm_core.storage.paths import local_path
from fm_core.storage.snapshot import private_copy, snapshot

FORMAT = 2
MAGIC = b"FMMODEL\n"
_HEADER = struct.Struct("<8sIQI")
_ALIGNMENT = 64
"""Each array starts on a cache line."""
_NUMERIC_KINDS = "biuf"

Manifest = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def write(target: Path | BinaryIO, manifest: Manifest, arrays: Arrays) -> None:
    """Write a model to an open, empty binary file, or replace the file at a path atomically."""
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    layouts, offset = {}, 0
    for name, array in arrays.items():
        layouts[name] = {
            "type": array.dtype.str,
            "shape": array.shape,
            "offset": offset,
            "crc32": zlib.crc32(array.data),
        }
        offset = _aligned(offset + array.nbytes)
    text = json.dumps({"format": FORMAT, **manifest, "arrays": layouts}, allow_nan=False).encode()
    opened = atomic_write(target, private=True) if isinstance(target, Path) else nullcontext(target)
    with opened as file:
        written = file.write(_HEADER.pack(MAGIC, FORMAT, len(text), zlib.crc32(text)) + text)
        for array in arrays.values():
            written += file.write(bytes(-written % _ALIGNMENT))
            written += file.write(array.data)


def read(source: Path | BinaryIO) -> tuple[Manifest, Arrays]:
    """Read the manifest and the arrays from a path, or from the start of an open binary file.

    Everything is checked against its checksum. The arrays are read-only, are aligned to 64 bytes,
    and do not depend on the file afterwards.
    """
    with _opened(source) as (file, name):
        manifest, start = _read_manifest(file, name), _aligned(file.tell())
        body = (private_copy(file) if file is source else snapshot(file))[start:]
        layouts = manifest.pop("arrays")
        return manifest, {key: _array(body, key, layout) for key, layout in layouts.items()}


def read_manifest(path: Path) -> Manifest:
    """Read the manifest alone, which is quick however large the arrays are."""
    with _opened(path) as (file, name):
        return _read_manifest(file, name)


@contextmanager
def _opened(source: Path | BinaryIO) -> Iterator[tuple[BinaryIO, str]]:
    """Yield the open file and its name for messages. Parsing errors become ArtifactError."""
    with ExitStack() as stack:
        if isinstance(source, Path):
            file: BinaryIO = stack.enter_context(local_path(source, "A model file").open("rb"))
            name = source.name
        else:
            file, name = source, "The stored model"
        try:
            yield file, name
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ArtifactError(f"{name} is damaged: {error}.") from error


def _read_manifest(file: BinaryIO, name: str) -> Manifest:
    """Check the header and parse the manifest. The file is left at the manifest's end."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(MAGIC):
        raise ArtifactError(f"{name} is not a model file.")
    _, version, length, checksum = _HEADER.unpack(header)
    if version > FORMAT:
        raise ArtifactError(
            f"{name} has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade fm-service."
        )
    text = memoryview(file.read(min(length, file_size)))
    return json.loads(bytes(_checked(text, length, checksum, "the manifest")))


def _checked(rest: memoryview, size: int, checksum: int, what: str) -> memoryview:
    """Return the first `size` bytes, or raise ValueError unless they match the checksum."""
    if len(rest) < size:
        raise ValueError(f"{what} is cut short")
    if zlib.crc32(rest[:size]) != checksum:
        raise ValueError(f"{what} does not match its checksum")
    return rest[:size]


def _array(body: memoryview, name: str, layout: dict[str, Any]) -> np.ndarray:
    """Return a view of one array in `body`, as its entry in the manifest describes it."""
    dtype = np.dtype(layout["type"])
    if dtype.kind not in _NUMERIC_KINDS:
        raise ValueError(f"array {name} does not hold numbers")
    size = math.prod(layout["shape"]) * dtype.itemsize
    raw = _checked(body[layout["offset"] :], size, layout["crc32"], f"array {name}")
    return np.frombuffer(raw, dtype).reshape(layout["shape"])


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    """Put `prefix` and a dot before each array's name, so that several parts can share a file."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def section(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays that `prefixed` gave this prefix, under their original names."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
