"""The disk cache of compiled kernels. Any doubt about an entry makes it a miss.

Numba's own cache checks only the kernel's file, although a kernel inlines code and constants from
other files. It also trusts the files that it reads, and writes its index before the code that the
index names. This module extends Numba's private cache classes to close those gaps.
"""

import fcntl
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from fm_core.jit.source import PACKAGE_DIGEST, has_foreign_class, package_digest

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LIBRARIES = (numba.__version__, llvmlite.__version__, np.__version__)


class _ChecksummedFiles(caching.IndexDataCacheFile):
    """A kernel's index and data files, with a checksum at the start of each.

    The checksum covers the file's content and the source that the kernel was compiled from.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        """Return the code that was stored under `key`, or None.

        After a failed save, the index may name a file that holds another signature's code. So each
        file also holds its own key, which must match.
        """
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _save_index(self, overloads: dict[Any, str]) -> None:
        self._save_data(self._index_name, overloads)

    def _load_index(self) -> dict[Any, str]:
        return self._load_data(self._index_name) or {}

    def _save_data(self, name: str, data: Any) -> None:
        content = dumps(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._checksum(content) + content)

    def _load_data(self, name: str) -> Any:
        try:
            stored = Path(self._data_path(name)).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            return pickle.loads(content) if checksum == self._checksum(content) else None
        except Exception:  # Unpickling imports modules, which can raise anything.
            return None

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(repr(self._source_stamp).encode() + content).digest()


class _ReadOnlyLocator:
    """Locates Numba's preferred cache folder even if this user cannot write there.

    Numba itself skips such a folder, but it holds the kernels that another user precompiled.
    """

    @staticmethod
    def from_function(function: Callable[..., Any], source: str) -> Any:
        config: Any = numba.config
        locator = UserProvidedCacheLocator if config.CACHE_DIR else InTreeCacheLocator
        return locator(function, source)


class _CacheImpl(caching.CompileResultCacheImpl):
    """Numba's cache locators, with the read-only one as a last resort."""

    _locator_classes: Any = (*caching.CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class _KernelCache(caching.FunctionCache):
    """The cache of one kernel, which holds one entry for each signature.

    File names hold no hash or line number, so new code overwrites the old and no stale files pile
    up.
    """

    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.has_saved = False
        name = f"{function.__module__}.{function.__qualname__}.{sys.implementation.cache_tag}"
        stamp = (PACKAGE_DIGEST, _LIBRARIES, self._impl.locator.get_source_stamp())
        self._cache_file = _ChecksummedFiles(self.cache_path, name, stamp)
        first_choice = _ReadOnlyLocator.from_function(function, inspect.getfile(function))
        self._precompiled = _ChecksummedFiles(first_choice.get_cache_path(), name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load the code for one signature, or return None.

        This does not call Numba's own method, which first imports the whole compiler and SciPy.
        """
        if has_foreign_class(signature):
            return None
        rtsys.initialize(context)
        key = self._index_key(signature, context.codegen())
        data = self._cache_file.load(key) or self._precompiled.load(key)
        return data and self._impl.rebuild(context, data)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store the code for one signature, and remove temporary files of killed processes.

        Nothing is stored if the source has changed since this process started, because the process
        may hold a mix of old and new code. On a full or read-only disk, the next process simply
        compiles again. The lock stops two processes from choosing the same data file for different
        signatures.
        """
        with suppress(OSError):
            if has_foreign_class(signature) or package_digest() != PACKAGE_DIGEST:
                return
            self._impl.locator.ensure_cache_path()
            folder = Path(self.cache_path)
            with (folder / "kernels.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                for leftover in folder.glob(f"{self._py_func.__module__}.*.nb[ic].tmp.*"):
                    leftover.unlink()
                super().save_overload(signature, compiled)
                self.has_saved = True


def with_checked_cache(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(function, **options)`, cached on disk by this module."""
    dispatcher: Any = numba.njit(function, **options)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def self_test(**options: Any) -> None:
    """Raise an error unless a small kernel can be stored and loaded with the installed Numba.

    Once that kernel is stored, later calls only load it.
    """
    probe = with_checked_cache(_probe, **options)
    cache = probe._cache
    if probe(20) != 41 or probe.stats.cache_path != cache.cache_path:
        raise RuntimeError("Numba does not use the cache.")
    if cache.has_saved:
        loaded = with_checked_cache(_probe, **options)
        if loaded(20) != 41 or not loaded.stats.cache_hits:
            raise RuntimeError("A stored kernel does not load.")


def _probe(number: int) -> int:
    return 2 * number + 1
