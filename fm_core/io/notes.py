"""Notes tell the user what a reader skipped or assumed. They travel on the reader's chunks."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

from fm_core.data.table import Chunk
from fm_core.errors import DataWarning

_MAX_NOTES = 20
"""Without a limit, a folder of a thousand files with titles would give a thousand notes."""


def pluralize(count: int, noun: str) -> str:
    """Write a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def with_notes(chunk: Chunk, *notes: str) -> Chunk:
    return replace(chunk, notes=(*chunk.notes, *notes))


def limit_notes(notes: Iterable[str]) -> list[str]:
    """Return the notes to show. If there are too many, the last one counts the rest."""
    shown = list(notes)
    if len(shown) > _MAX_NOTES:
        left_out = len(shown) - _MAX_NOTES + 1
        shown[-left_out:] = [f"{left_out:,} more such notes are left out."]
    return shown


def emit_warnings(notes: Iterable[str]) -> None:
    """Issue each note to show as a DataWarning."""
    for note in limit_notes(notes):
        warnings.warn(note, DataWarning, stacklevel=2)
