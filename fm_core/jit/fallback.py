"""Numba's own disk cache, for when ours fails its self-test. It uses only Numba's public names."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from fm_core.jit.source import PACKAGE_DIGEST, has_foreign_class


def with_numba_cache(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(function, **options)`, cached on disk by Numba if that is safe.

    Numba checks only the kernel's own file for changes, so each digest of the package gets a cache
    folder of its own. If Numba does not use that folder, the kernel is not cached.
    """
    config: Any = numba.config
    configured = config.CACHE_DIR
    uncached = numba.njit(function, **options)
    try:
        folder = Path(configured or Path.home() / ".cache/numba", f"fm-{PACKAGE_DIGEST[:16]}")
        config.CACHE_DIR = str(folder)
        dispatcher: Any = numba.njit(function, cache=True, **options)
        if Path(dispatcher.stats.cache_path).is_relative_to(folder):
            _bypass_cache_for_foreign_classes(dispatcher, uncached)
            return dispatcher
    except RuntimeError:  # There is no home folder, or Numba finds none that it can write to.
        pass
    finally:
        config.CACHE_DIR = configured
    return uncached


def _bypass_cache_for_foreign_classes(dispatcher: Any, uncached: Any) -> None:
    """Make `dispatcher` use `uncached` to compile any signature that holds a user's class."""
    compile_cached, lock = dispatcher.compile, threading.Lock()

    def compile_signature(signature: Any) -> Any:
        if not has_foreign_class(signature):
            return compile_cached(signature)
        entry_point = uncached.compile(signature)
        with lock:
            if signature not in dispatcher.overloads:
                dispatcher.add_overload(uncached.overloads[signature])
        return entry_point

    dispatcher.compile = compile_signature
