"""The disk cache of compiled kernels. Any doubt about an entry makes it a miss.

Numba's own cache looks only at the kernel's file, although a kernel holds code and constants from
others. It also trusts its files, and writes its index before the code that the index names.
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
from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    InTreeCacheLocator,
    UserProvidedCacheLocator,
)
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from fm_core.jit.source import PACKAGE_DIGEST, has_foreign_class, package_digest

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LIBRARIES = (numba.__version__, llvmlite.__version__, np.__version__)


class _CheckedFiles(IndexDataCacheFile):
    """Each file starts with a hash of its content and of the source that it was compiled from."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        # After a failed save, the index may name a file that holds another signature's code.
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
        except Exception:  # unpickling imports modules, which can raise anything
            return None

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(repr(self._source_stamp).encode() + content).digest()


class _ReadOnlyLocator:
    """Numba's first choice of folder, which Numba itself skips if it cannot write there.

    Kernels that were precompiled by another user are in that folder.
    """

    @staticmethod
    def from_function(function: Callable[..., Any], source: str) -> Any:
        config: Any = numba.config
        locator = UserProvidedCacheLocator if config.CACHE_DIR else InTreeCacheLocator
        return locator(function, source)


class _Locators(CompileResultCacheImpl):
    _locator_classes: Any = (*CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class _KernelCache(FunctionCache):
    _impl_class = _Locators

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.has_saved = False
        # The name holds no hash or line number, so new code overwrites the old and none piles up.
        name = f"{function.__module__}.{function.__qualname__}.{sys.implementation.cache_tag}"
        stamp = (PACKAGE_DIGEST, _LIBRARIES, self._impl.locator.get_source_stamp())
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)
        first_choice = _ReadOnlyLocator.from_function(function, inspect.getfile(function))
        self._precompiled = _CheckedFiles(first_choice.get_cache_path(), name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if has_foreign_class(signature):
            return None
        # Numba's own method first imports the whole compiler and SciPy, which a hit never needs.
        rtsys.initialize(context)
        key = self._index_key(signature, context.codegen())
        data = self._cache_file.load(key) or self._precompiled.load(key)
        return data and self._impl.rebuild(context, data)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if has_foreign_class(signature):
            return
        with suppress(OSError):  # on a full or read-only disk, the next process compiles again
            if package_digest() != PACKAGE_DIGEST:
                return  # the source changed under this process, which may hold a mix of both
            self._impl.locator.ensure_cache_path()
            folder = Path(self.cache_path)
            # Two processes that save at once could choose one data file for two signatures.
            with (folder / "kernels.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                for left_by_a_kill in folder.glob(f"{self._py_func.__module__}.*.nb[ic].tmp.*"):
                    left_by_a_kill.unlink()
                super().save_overload(signature, compiled)
                self.has_saved = True


def with_checked_cache(function: Callable[..., Any], **options: Any) -> Any:
    """The function as Numba compiles it with those options, cached on disk."""
    dispatcher: Any = numba.njit(function, **options)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def self_test(**options: Any) -> None:
    """Raise unless a small kernel passes through the cache, which extends Numba's private classes.

    Once that kernel is stored, this only loads it.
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
