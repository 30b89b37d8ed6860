"""What kind of field a surveyed column is."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from fm_core.encoding.fields import LARGEST_NUMBER, FieldKind
from fm_core.encoding.parsing.cells import BOOLEANS, LIST_MARK, is_blank
from fm_core.encoding.parsing.columns import READERS, holds_lists, read_floats
from fm_core.encoding.parsing.dates import read_date
from fm_core.encoding.parsing.numbers import Dialect, Notation, read_number
from fm_core.encoding.parsing.scalars import EXACT_IN_FLOAT, number_text
from fm_core.encoding.stats import ColumnStats, CountsByForm, cells_in
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.value_counts import ValueCounts

_SAMPLE = 100
_STRAY_SHARE = 0.05  # of the rows, up to which any words in a column of numbers are strays
_STRAY_WORDS = 5  # this few are strays however often they occur, among many more numbers
_LIST_SHARE = 0.2  # of the distinct cells
_MOST_SPELLINGS = 64  # of true, false, 0, 1 and missing
_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "code", "sku", "zip", "zipcode", "postcode"}
_ENTITY = re.compile(r"(user|item|customer|product|movie|session|order|store|ad|row)(id)?")


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers or dates."""

    values: np.ndarray  # sorted and distinct
    mass: np.ndarray
    counts: np.ndarray
    strays: dict[str, float]  # the rows of each word that could not be read
    notation: Notation


def dialect_of_survey(survey: ColumnStats) -> Dialect:
    tallies = [forms["texts"] for forms in survey.columns.values() if "texts" in forms]
    return Dialect(survey.decimal_hint, lambda: (tally.words.to_series() for tally in tallies))


def numbers_in(
    name: str, forms: CountsByForm, kind: str, known: Notation, dialect: Dialect
) -> Numbers:
    if "entries" in forms:
        raise holds_lists(name)
    parts, notation = [np.empty((3, 0))], known
    strays: dict[str, float] = {}
    for form, tally in forms.items():
        if form == "floats" and kind == "numeric":
            reading = read_floats(tally.keys.view(np.float64), notation)
        else:
            reading = READERS[kind](name, tally.words.to_series(), known, dialect)
        notation = reading.notation
        for at, word in reading.strays.items():
            strays[word] = strays.get(word, 0) + tally.counts[at]
        parts.append(np.array([reading.numbers, tally.estimated_mass(), tally.counts]))
    numbers, mass, counts = np.concatenate(parts, axis=1)
    read = ~np.isnan(numbers)
    held = np.clip(numbers[read], -LARGEST_NUMBER, LARGEST_NUMBER) + 0.0
    values, codes = np.unique(held, return_inverse=True)
    sums = np.bincount(codes, mass[read]), np.bincount(codes, counts[read])
    return Numbers(values, *sums, strays, notation)


def sample_of(tally: ValueCounts | None) -> list[str]:
    """Some cells that are not blank: the same ones, whatever order the rows had."""
    if tally is None:
        return []
    chosen = np.arange(len(tally))
    if len(tally) > _SAMPLE:
        chosen = np.argpartition(tally.keys, _SAMPLE)[:_SAMPLE]
    return [text.strip() for text in tally.words.take(chosen).to_list() if not is_blank(text)]


def _share(sample: list[str], read: Callable[[str], float]) -> float:
    return sum(not math.isnan(read(text)) for text in sample) / max(len(sample), 1)


def measure_kind(forms: CountsByForm) -> FieldKind | None:
    """Whether a column is worth reading in full, as dates or as numbers."""
    sample = sample_of(forms.get("texts"))
    if _share(sample, lambda text: read_number(text, ".")) >= 0.5:
        return "numeric"
    if _share(sample, lambda text: read_date(text, day_first=True)) > 0.5:
        return "datetime"
    if "floats" in forms:
        return "numeric"
    return None


def are_numbers(forms: CountsByForm) -> bool:
    return measure_kind(forms) == "numeric" and not are_lists(forms)


def strays_are_few(numbers: Numbers) -> bool:
    rows, stray_rows = numbers.counts.sum(), sum(numbers.strays.values())
    if stray_rows <= _STRAY_SHARE * rows:
        return bool(rows)
    allowed = min(len(numbers.values) // _STRAY_WORDS, _STRAY_WORDS)
    return len(numbers.strays) <= (max(allowed, 1) if rows > stray_rows else allowed - 1)


def _has_id_name(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    words = [word.casefold() for word in words] or [""]
    return words[-1] in _ID_WORDS or words[0] == "id" or bool(_ENTITY.fullmatch("".join(words)))


def are_identifiers(name: str, forms: CountsByForm, numbers: Numbers) -> bool:
    """Whether whole numbers name things, by the column's name, leading zeros or length."""
    if (numbers.values % 1).any():
        return False
    if _has_id_name(name):
        return True
    if "texts" not in forms:
        return False
    cells = forms["texts"].words.to_series().str.strip_chars()
    if cells.str.contains("^0[0-9]+$").any():
        return True
    if np.abs(numbers.values[[0, -1]]).max() < EXACT_IN_FLOAT:
        return False
    if cells.str.contains("^[-+]?[0-9]{16,}$").any():
        return True
    # Both floats and decimals are written with a point. Only a decimal has digits to lose.
    digits = cells.str.extract(r"^[-+]?([0-9]{16,300})[.,]0+$").drop_nulls()
    return any(Decimal(text) != Decimal(repr(float(text))) for text in digits)


def with_booleans_as_bits(forms: CountsByForm, numeric: bool) -> CountsByForm:
    """A column with 1 and 0 for true and false, if it is `numeric` or already has some of both."""
    if "entries" in forms or sum(map(len, forms.values())) > _MOST_SPELLINGS:
        return forms
    cells = cells_in(forms)
    words = cells.words.canonical().to_list()
    others = set(words) - {"", *BOOLEANS}
    if BOOLEANS.keys().isdisjoint(words) or not others <= {"0", "1"} or not (others or numeric):
        return forms
    bits = [number_text(BOOLEANS[word]) if word in BOOLEANS else word for word in words]
    return {"texts": cells.respelled(StringArray.of(bits))}


def are_lists(forms: CountsByForm) -> bool:
    sample = sample_of(forms.get("texts"))
    marked = sum(LIST_MARK in text for text in sample)
    return "entries" in forms or marked >= max(_LIST_SHARE * len(sample), 1)


def are_country_codes(tally: ValueCounts) -> bool:
    """Whether NA is likelier Namibia or North America than a missing value."""
    sample = sample_of(tally)
    codes = [text for text in sample if re.fullmatch("[A-Z]{2,5}", text)]
    return len(codes) > 0.8 * len(sample) and any(len(code) == 2 for code in codes)


def commonest(strays: dict[str, float]) -> list[str]:
    return sorted(strays, key=lambda word: (-strays[word], word))
