"""The field type of libsvm and libffm rows."""

import numpy as np

from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.fields.base import EntryForm, FieldType
from fm_core.encoding.fields.sparse_index import SparseIndex
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.value_counts import CountsByType
from fm_core.errors import DataError, OptionError
from fm_core.jit.hashing import ABSENT, find_all, pair_keys

LIBSVM_FIELD = "features"


class SparseField(FieldType):
    """One numbered field of libffm rows, or all the entries of libsvm rows.

    Such rows have no columns, so their fields are not fitted or read one at a time. They share one
    `SparseIndex`, which `fit_sparse_fields` makes.
    """

    kind = "sparse"
    form = EntryForm.BAG
    json_cell = "number"

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        return False


def fit_sparse_fields(
    counts: CountsByType, allocator: FeatureAllocator, min_count: int | None, limit: int
) -> tuple[list[FieldType], SparseIndex]:
    """Give features to up to `limit` indices that have none yet, the most frequent first.

    An index whose values exceed 1 in size is scaled by the largest (max-abs scaling).
    """
    formats = {name: entries for name, entries in counts.items() if len(entries)}
    if len(formats) != 1:
        problem = "The files mix libsvm and libffm rows." if formats else "No row has an entry."
        raise DataError(problem)
    [(format_name, entries)] = formats.items()
    field_aware, positions = format_name == "libffm", dict[str, int]()
    old_keys, old_scales = np.empty(0, np.uint64), np.empty(0, np.float32)
    features = np.full(len(entries), ABSENT, np.uint32)
    if (base := allocator.base) and (old := base.sparse_index):
        if old.keys is None:
            raise OptionError("An imported model cannot be updated. Train on its data instead.")
        if old.field_aware != field_aware:
            raise DataError(f"The model was not trained on {format_name} rows, as these are.")
        old_keys, positions = old.keys, {field.name: at for at, field in enumerate(base.fields)}
        old_scales = np.ones(old.size, np.float32) if old.scales is None else old.scales
        features = find_all(base.hash_table, pair_keys(0, entries.keys))

    order = entries.by_frequency()
    new = order[(features[order] == ABSENT) & (entries.counts[order] >= (min_count or 1))]
    if entries.pruned or len(new) > limit:
        allocator.notes.append(
            "The rows have too many indices for the memory budget. The model keeps the "
            f"{allocator.n_features + min(len(new), limit):,} most frequent."
        )
    new = new[:limit]
    if not len(new) and not allocator.n_features:
        raise DataError(f"No index occurs in {min_count} rows. Lower min_count.")
    new = new[np.argsort((entries.keys[new] >> 32).astype(np.uint16), kind="stable")]
    numbers, firsts = np.unique(entries.keys[new] >> 32, return_index=True)
    for number, members in zip(numbers.tolist(), np.split(new, firsts[1:]), strict=False):
        name = str(number) if field_aware else LIBSVM_FIELD
        allocator.field = positions.setdefault(name, len(positions))
        features[members] = allocator.add("index", len(members))

    assert entries.max_abs is not None
    scales = np.concatenate([old_scales, 1 / np.maximum(entries.max_abs[new], 1)], dtype=np.float32)
    known = features != ABSENT
    allocator.observe(features[known], entries.weight_sums[known] * scales[features[known]])
    keys = np.concatenate([old_keys, entries.keys[new]])
    rescaled = scales if (scales != 1).any() else None
    index = SparseIndex(len(keys), field_aware, len(positions), keys, rescaled)
    return [SparseField(name, open=True) for name in positions], index
