"""Whether a version would answer. Anyone may ask, so asking keeps no other version in memory."""

import threading
from functools import lru_cache

from app.errors import APIError
from app.service import Service
from fm_core.errors import ArtifactError
from fm_core.storage.registry import Registry

_one_at_a_time = threading.Lock()  # a check reads the whole file


def require_ready(service: Service, name: str, version: int | None) -> None:
    entry = service.registry.entry(name)
    number = entry.resolve(version)
    try:
        if number == entry.serving or service.models.get_cached(name, version):
            service.loaded(name, version)
        else:
            status = service.registry.path(name, number).stat()
            with _one_at_a_time:
                _check(service.registry, name, number, (status.st_size, status.st_ctime_ns))
    except (APIError, ArtifactError, OSError):
        # The Open Inference Protocol says "not ready" with a 4xx status.
        raise APIError(400, "not_ready", f"Version {number} of {name!r} does not load.") from None


@lru_cache(1024)
def _check(registry: Registry, name: str, version: int, stamp: tuple[int, int]) -> None:
    """Raise unless the version loads. A success is remembered until the file's `stamp` changes."""
    registry.open(name, version)
