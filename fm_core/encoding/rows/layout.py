"""Group a model's fields by the form of their entries."""

from collections.abc import Collection, Sequence

import numpy as np

from fm_core.encoding.assembler import RowAssembler
from fm_core.encoding.fields.base import FieldType
from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.fields.text import TextField
from fm_core.encoding.fields.vocabulary import BagField, OneHotField


class RowLayout:
    """The fields to encode, which are all of them or those named in `only`.

    `one_hot`, `bags` and `texts` are keyed by position, a field's namespace in the hash table.
    """

    def __init__(
        self, fields: Sequence[FieldType], table: np.ndarray, only: Collection[str] | None = None
    ) -> None:
        chosen = {at: f for at, f in enumerate(fields) if only is None or f.name in only}
        self.hash_table, self.names = table, [field.name for field in chosen.values()]
        self.one_hot = {at: field for at, field in chosen.items() if isinstance(field, OneHotField)}
        self.splines = [field for field in chosen.values() if isinstance(field, SplineField)]
        self.bags = {at: field for at, field in chosen.items() if isinstance(field, BagField)}
        self.texts = {at: field for at, field in chosen.items() if isinstance(field, TextField)}
        splines = [(field.name, spline) for field in self.splines for spline in field.splines]
        bag_missing = [field.missing for field in (*self.bags.values(), *self.texts.values())]
        term_scales = [field.term_scales() for field in self.texts.values()]
        self.assembler = RowAssembler(len(self.one_hot), splines, bag_missing, term_scales)
