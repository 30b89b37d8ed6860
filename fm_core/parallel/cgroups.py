"""The memory limits that Linux control groups put on this process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# For each type of file system, version 1 and then version 2: its controller, and its limits' files.
_CONTROLLERS = {"cgroup": "memory", "cgroup2": ""}
_LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}


def memory_limits(process: Path = Path("/proc/self")) -> Iterator[int]:
    """The limits in bytes of the process's own group and of each group above it."""
    for kind, folder in _groups(process):
        for name in _LIMIT_FILES[kind]:
            if (text := _read(folder / name).strip()).isdigit():  # "max" means no limit
                yield int(text)
        # Version 1 also reports the limits of parents that a container cannot see.
        statistics = _read(folder / "memory.stat")
        yield from map(int, re.findall(r"^hierarchical_memory_limit (\d+)$", statistics, re.M))


def _groups(process: Path) -> Iterator[tuple[str, Path]]:
    """The folders of the process's groups and of their parents, each with its file system type."""
    memberships = {
        controller: PurePosixPath(group)
        for controllers, group in re.findall(r"^\d+:(.*?):(.*)$", _read(process / "cgroup"), re.M)
        for controller in controllers.split(",")
    }
    mounts = re.findall(
        r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) ", _read(process / "mountinfo"), re.M
    )
    for root, mount_point, kind in mounts:
        # A container mounts only its own part of the tree.
        group, root = memberships.get(_CONTROLLERS[kind]), _unescaped(root)
        if group and group.is_relative_to(root):
            own = group.relative_to(root)
            for level in (own, *own.parents):
                yield kind, Path(_unescaped(mount_point), level)


def _unescaped(path: str) -> str:
    """The list of mounts writes spaces and backslashes as octal codes."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # each group has only some of the files, and other systems have none
        return ""
