"""Numba's own disk cache, for when ours fails its self-test. It uses only Numba's public names."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from fm_core.jit.source import PACKAGE_DIGEST, has_foreign_class


def with_numba_cache(function: Callable[..., Any], **options: Any) -> Any:
    """Numba checks only the kernel's own file, so each state of the package gets its own folder."""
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
    except RuntimeError:  # there is no home, or Numba finds no folder that it can write to
        pass
    finally:
        config.CACHE_DIR = configured
    return uncached


def _bypass_cache_for_foreign_classes(dispatcher: Any, uncached: Any) -> None:
    """Make `dispatcher` take such code from `uncached`, the same function without a cache."""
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
