"""The multi-valued field type."""

from fm_core import defaults
from fm_core.encoding.fields.vocabulary import BagField
from fm_core.encoding.parsing.cells import LIST_SEPARATOR, to_text_list
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.value_counts import ValueCounts, count_list_values


class MultiField(BagField):
    """Several categories in each cell, as a list or as text joined by "|"."""

    kind = option = "multi"
    json_cell = "list"
    priority = -1

    read_cell = staticmethod(to_text_list)

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        joined = sum(LIST_SEPARATOR in text for text in column.sample)
        needed = max(defaults.MIN_LIST_CELL_SHARE * len(column.sample), 1)
        return bool(column.declared) or "lists" in column.counts or joined >= needed

    def as_list_texts(self, texts: StringArray) -> StringArray:
        return texts

    def count_values(self, column: ColumnProfile) -> ValueCounts:
        return count_list_values(column.counts)

    def example(self) -> list[str]:
        return self.vocabulary.texts.to_list(2)
