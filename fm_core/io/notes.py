"""Tell the user what a reader skipped. The notes travel on the chunks that it makes."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

from fm_core.data.table import Chunk
from fm_core.errors import DataWarning

_MOST_NOTES = 20  # a folder of a thousand files may have a title in each


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def with_notes(chunk: Chunk, *notes: str) -> Chunk:
    return replace(chunk, notes=(*chunk.notes, *notes))


def summary(notes: Iterable[str]) -> list[str]:
    """The notes to show, of which the last counts the rest if there are many."""
    shown = list(notes)
    if len(shown) > _MOST_NOTES:
        shown[_MOST_NOTES - 1 :] = [
            f"{len(shown) - _MOST_NOTES + 1:,} more such notes are left out."
        ]
    return shown


def warn_of(notes: Iterable[str]) -> None:
    for note in summary(notes):
        warnings.warn(note, DataWarning, stacklevel=2)
