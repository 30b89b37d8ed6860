"""Identifies the source code that kernels are compiled from."""

import hashlib
import os
import sys
from pathlib import Path


def package_digest() -> str:
    """A hash of every source file in the package, with its path."""
    package, digest = sys.modules["fm_core"].__path__[0], hashlib.sha256()
    for folder, folders, names in os.walk(package):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py") and not name.startswith("."):  # editors leave hidden locks
                digest.update(os.fsencode(f"\0{folder.removeprefix(package)}/{name}\0"))
                digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


PACKAGE_DIGEST = package_digest()
