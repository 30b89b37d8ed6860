"""Check whether a version would answer, for the protocol's readiness routes."""

import threading
from functools import lru_cache

from app.errors import APIError
from app.service import Service
from fm_core.errors import ArtifactError
from fm_core.storage.registry import Registry

_check_lock = threading.Lock()
"""Only one check runs at a time, because each reads a whole model file."""


def require_ready(service: Service, name: str, version: int | None) -> None:
    """Raise a 400, which is how the protocol says "not ready", unless the version loads.

    Anyone may ask, so a version that does not serve is checked without being kept in memory.
    """
    entry = service.registry.entry(name)
    number = entry.resolve(version)
    try:
        if number == entry.serving or service.models.get_cached(name, version):
            service.models.get(name, version)
        else:
            status = service.registry.path(name, number).stat()
            with _check_lock:
                _check_loads(service.registry, name, number, (status.st_size, status.st_ctime_ns))
    except (APIError, ArtifactError, OSError):
        raise APIError(400, "not_ready", f"Version {number} of {name!r} does not load.") from None


@lru_cache(1024)
def _check_loads(registry: Registry, name: str, version: int, stamp: tuple[int, int]) -> None:
    """Raise unless the version loads. A success is remembered until the file's `stamp` changes."""
    registry.open(name, version)
