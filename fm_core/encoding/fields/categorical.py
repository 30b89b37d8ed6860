"""The categorical field type."""

from fm_core.encoding.fields.vocabulary import OneHotField, VocabularyField
from fm_core.encoding.profile import ColumnProfile


class CategoricalField(OneHotField):
    """One category in each cell. A column that no other type accepts is categorical."""

    kind = option = "categorical"
    priority = -4

    canonical_all = VocabularyField.canonical_all
    """The standard spellings have a vectorised form, which is faster than a loop."""

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        return True
