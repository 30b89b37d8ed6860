"""Create files and folders that other users cannot read, since models hold values from the data.

In a setgid folder, which is how Unix marks a folder that a group shares, the group keeps the access
that the umask gives it.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path


def create_private(path: Path) -> int:
    """Create a file that does not exist yet, and return a descriptor for reading and writing."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, _mode_for(path) & 0o666)
    _give_to_folder_owner(path)
    return descriptor


def open_private(path: Path) -> int:
    """Return a descriptor for reading and writing. A missing file is created as private."""
    try:
        return create_private(path)
    except FileExistsError:
        return os.open(path, os.O_RDWR)


def make_private_folder(folder: Path) -> None:
    """Create the folder and its missing parents. Folders that exist stay as they are."""
    if folder.is_dir():
        return
    make_private_folder(folder.parent)
    folder.mkdir(_mode_for(folder), exist_ok=True)
    _give_to_folder_owner(folder)


def make_private(path: Path) -> None:
    """Make one of our files private if everyone can read it, as release 0.1.0 left them."""
    with suppress(OSError):  # The file may be missing, another user's, or on a read-only disk.
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IROTH:
            path.chmod(mode & _mode_for(path))


def _mode_for(path: Path) -> int:
    """Return the widest permissions that a new file or folder at `path` may have."""
    return 0o770 if path.parent.stat().st_mode & stat.S_ISGID else 0o700


def _give_to_folder_owner(path: Path) -> None:
    """If root made this file, give it to the owner of its folder.

    Otherwise `sudo fm train` would store files that the service's user cannot read.
    """
    if os.geteuid() == 0:
        with suppress(OSError):  # Root may lack the right, as in a container or over NFS.
            os.chown(path, path.parent.stat().st_uid, -1, follow_symlinks=False)
