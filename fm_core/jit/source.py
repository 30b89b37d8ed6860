"""Identify the source code that kernels are compiled from, for the key of the disk cache."""

import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numba


def package_digest() -> str:
    """Hash the path and content of every source file in the package."""
    package, digest = sys.modules["fm_core"].__path__[0], hashlib.sha256()
    for folder, folders, names in os.walk(package):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py") and not name.startswith("."):  # Editors hide lock files.
                digest.update(os.fsencode(f"\0{folder.removeprefix(package)}/{name}\0"))
                digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


PACKAGE_DIGEST = package_digest()


def has_foreign_class(signature: Iterable[Any]) -> bool:
    """Whether a kernel's arguments hold, at any depth, a NamedTuple from outside the package.

    The methods of such a class, such as a user's own loss, are compiled into the kernel. The digest
    does not cover their source, so that kernel must stay out of the disk cache.
    """
    types: Any = numba.types  # Its stubs leave out the attributes of tuple types.
    for argument in signature:
        if isinstance(argument, types.BaseNamedTuple):
            package = argument.instance_class.__module__.partition(".")[0]
            if package != "fm_core":
                return True
        if isinstance(argument, types.BaseTuple) and has_foreign_class(argument.types):
            return True
    return False
