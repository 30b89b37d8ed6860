"""Three field types that the package knows nothing of, one for each form of entries.

Importing this module registers them for the whole test run, so each accepts only a narrow pattern.
"""

import math
import random
import re

import numpy as np

from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.fields.vocabulary import BagField, OneHotField
from fm_core.encoding.parsing.cells import to_plain_text

HEX_COLOUR = re.compile("#[0-9a-fA-F]{6}")
VERSION = re.compile(r"(release-\d+)\.\d+")
HASHTAG = re.compile(r"#tag\w+")
OPTIONS = {"target": "price", "model": "fm", "solver": "gibbs", "rank": 2, "epochs": 30}


class Colour(SplineField):
    """A colour written #rrggbb is three numbers."""

    kind, components = "colour", ("red", "green", "blue")
    nouns = "a colour", "colours"

    @classmethod
    def infer(cls, column):
        return bool(column.sample) and all(map(HEX_COLOUR.fullmatch, column.sample))

    def parse(self, text):
        return tuple(bytes.fromhex(text[1:])) if HEX_COLOUR.fullmatch(text) else math.nan

    def to_cell(self, value):
        return "#" + bytes(np.clip(value, 0, 255).astype(np.uint8)).hex()


class MajorVersion(OneHotField):
    """The category of release-2.7 is release-2."""

    kind = "major version"

    @classmethod
    def infer(cls, column):
        return bool(column.sample) and all(map(VERSION.fullmatch, column.sample))

    def canonical(self, text):
        return super().canonical(VERSION.sub(r"\1", text))


class Hashtags(BagField):
    """A sentence is the bag of its hashtags."""

    kind = "hashtags"

    @classmethod
    def infer(cls, column):
        return bool(column.sample) and all(map(HASHTAG.search, column.sample))

    def read_cell(self, cell):
        return HASHTAG.findall(to_plain_text(cell))


def shirts(count, seed=0):
    """Rows whose price rises with red, falls with blue, and depends on the size."""
    chance, rows = random.Random(seed), []
    for _ in range(count):
        (red, green, blue), size = chance.randbytes(3), chance.choice("SML")
        price = 30 + (red - blue) / 20 + 2 * "SML".index(size) + chance.gauss(0, 0.2)
        rows.append({"colour": f"#{red:02x}{green:02x}{blue:02x}", "size": size, "price": price})
    return rows
