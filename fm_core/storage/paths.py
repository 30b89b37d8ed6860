"""Check and expand the paths at which users ask us to store things."""

import os
import re
from pathlib import Path

from fm_core.errors import OptionError, quoted

_SCHEME = re.compile(r"([^/]+):(?:/|$)")
"""The start of a URL. One slash is enough, since pathlib turns "s3://b" into "s3:/b"."""


def local_path(path: str | os.PathLike[str], what: str) -> Path:
    """Expand `~` in a path, and refuse a URL, which would name a local folder such as `s3:`.

    The error starts with `what`, and shows only the URL's scheme because the rest may hold a
    password. `Path.expanduser` is not used, because it raises an error for a name such as
    `~draft.fm`.
    """
    if url := _SCHEME.match(os.fspath(path)):
        shown = quoted(f"{url[1]}://...")
        raise OptionError(f"{what} must be a local path, not a URL such as {shown}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def home_folder(home: str | os.PathLike[str] | None = None) -> Path:
    """Return the given folder, or else FM_HOME, or else `.fm` in the working folder."""
    return local_path(home or os.environ.get("FM_HOME") or ".fm", "FM_HOME").absolute()
