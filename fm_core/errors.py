"""What can go wrong, in terms that a caller can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class FMError(Exception):
    """A failure whose message names the cause and is safe to show to the caller."""


class DataError(FMError, ValueError):
    """The rows or the file cannot be used."""


class OptionError(FMError, ValueError):
    """The options are invalid, or ask for something that this model cannot do."""


class MemoryBudgetError(FMError):
    """The job needs more memory than its budget."""


class DivergenceError(FMError):
    """Training made the loss grow without bound."""


class ArtifactError(FMError):
    """A stored model is damaged, foreign or too new."""


class NotFoundError(FMError):
    """No such model, version or job."""


class ConflictError(FMError):
    """The change does not fit the stored state."""


class DataWarning(UserWarning):
    """Rows were used, but not all of them as they were written."""


class BaselineWarning(UserWarning):
    """A model did worse on its validation rows than a constant, or than the most popular items."""


def quoted(value: object) -> str:
    """A value as a message shows it: short, and free of control characters."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known words, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    near = get_close_matches(word[:80].casefold(), by_folded)
    return f" Did you mean {' or '.join(quoted(by_folded[n]) for n in near)}?" if near else ""
