"""Read the memory limits that Linux control groups (cgroups) put on this process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CONTROLLERS = {"cgroup": "memory", "cgroup2": ""}
"""The controller that limits memory, by file system type: cgroup v1, and then v2."""
_LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}
_CGROUP_MOUNT = re.compile(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) ", re.M)


def memory_limits(process: Path = Path("/proc/self")) -> Iterator[int]:
    """Yield the limits in bytes of the process's own cgroup and of each one above it.

    A file that holds "max" sets no limit. In cgroup v1, memory.stat also gives the limits of
    parents that a container cannot see.
    """
    for kind, folder in _cgroup_folders(process):
        for name in _LIMIT_FILES[kind]:
            if (text := _read(folder / name).strip()).isdigit():
                yield int(text)
        statistics = _read(folder / "memory.stat")
        yield from map(int, re.findall(r"^hierarchical_memory_limit (\d+)$", statistics, re.M))


def _cgroup_folders(process: Path) -> Iterator[tuple[str, Path]]:
    """Yield the file system type and folder of each cgroup of the process, and its parents.

    A container mounts only its own part of the tree, so a cgroup's path is taken relative to the
    root of the mount.
    """
    memberships = {
        controller: PurePosixPath(group)
        for controllers, group in re.findall(r"^\d+:(.*?):(.*)$", _read(process / "cgroup"), re.M)
        for controller in controllers.split(",")
    }
    for root, mount_point, kind in _CGROUP_MOUNT.findall(_read(process / "mountinfo")):
        group, root = memberships.get(_CONTROLLERS[kind]), _unescaped(root)
        if group and group.is_relative_to(root):
            own = group.relative_to(root)
            for level in (own, *own.parents):
                yield kind, Path(_unescaped(mount_point), level)


def _unescaped(path: str) -> str:
    """Decode the octal escapes with which mountinfo writes spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(path: Path) -> str:
    """Read a file that may be missing. Each cgroup has only some, and other systems none."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
