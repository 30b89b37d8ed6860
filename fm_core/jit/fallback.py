"""Numba's own disk cache, for when ours fails its self-test. It uses only Numba's public names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from fm_core.jit.source import PACKAGE_DIGEST


def with_numba_cache(function: Callable[..., Any], **options: Any) -> Any:
    """Numba checks only the kernel's own file, so each state of the package gets its own folder."""
    config: Any = numba.config
    configured = config.CACHE_DIR
    try:
        folder = Path(configured or Path.home() / ".cache/numba", f"fm-{PACKAGE_DIGEST[:16]}")
        config.CACHE_DIR = str(folder)
        dispatcher: Any = numba.njit(function, cache=True, **options)
        if Path(dispatcher.stats.cache_path).is_relative_to(folder):
            return dispatcher
    except RuntimeError:  # there is no home, or Numba finds no folder that it can write to
        pass
    finally:
        config.CACHE_DIR = configured
    return numba.njit(function, **options)
