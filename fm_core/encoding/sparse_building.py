"""Giving features to the indices of libsvm and libffm rows."""

import numpy as np

from fm_core.data.table import SPARSE_LABEL
from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields import Field
from fm_core.encoding.sparse import LIBSVM_FIELD, Indices, table_keys
from fm_core.encoding.stats import ColumnStats
from fm_core.encoding.target import Target
from fm_core.errors import DataError, OptionError
from fm_core.jit.hashing import ABSENT, find_all
from fm_core.options import Task


def _field(name: str) -> Field:
    return Field(name, "sparse", open=True)


def sparse_encoder(
    size: int, task: Task, n_fields: int = 0, powers: tuple[float, ...] = (0.0,)
) -> Encoder:
    """The encoder of an imported model, whose indices are below `size`.

    With `n_fields`, rows are libffm's and keep their fields. For the k-th of `powers`, p, index
    j gives feature k * size + j with x / (the row's sum of squared x) ** p.
    """
    ledger = FeatureAllocator(weight=0)
    ledger.add(0, "index", size * len(powers))
    names = [str(number) for number in range(n_fields)] or [LIBSVM_FIELD]
    target = Target(SPARSE_LABEL, task)
    if target.binary:
        target = Target(SPARSE_LABEL, task, positive="1", negative="0")
    indices = Indices(size, bool(n_fields), len(names), powers=powers)
    return ledger.encoder([_field(name) for name in names], target, indices)


def extend_indices(
    ledger: FeatureAllocator,
    base: Encoder | None,
    survey: ColumnStats,
    min_count: int | None,
    room: int,
) -> tuple[list[Field], Indices]:
    forms = {form: tally for form, tally in survey.sparse.items() if len(tally)}
    if len(forms) != 1:
        raise DataError(
            "The files mix libsvm and libffm rows." if forms else "No row has an entry."
        )
    [(form, tally)] = forms.items()
    old_keys, old_scales, fields = np.empty(0, np.uint64), np.empty(0, np.float32), []
    features = np.full(len(tally), ABSENT, np.uint32)
    if base is not None and base.indices is not None:
        if base.indices.keys is None:
            raise OptionError("An imported model cannot be updated. Train on its data instead.")
        if base.indices.field_aware != (form == "libffm"):
            raise DataError(f"The model was not trained on {form} rows, as these are.")
        old_keys, fields = base.indices.keys, list(base.fields)
        unscaled = np.ones(base.features, np.float32)
        old_scales = unscaled if base.indices.scales is None else base.indices.scales
        features = find_all(base.slots, table_keys(tally.keys))

    order = tally.by_frequency()
    new = order[(features[order] == ABSENT) & (tally.counts[order] >= (min_count or 1))]
    if tally.pruned or len(new) > room:
        ledger.notes.append(
            "The rows have too many indices for the memory budget. The model keeps the "
            f"{ledger.features + min(len(new), room):,} most frequent."
        )
    new = new[:room]
    if not len(new) and not ledger.features:
        raise DataError(f"No index occurs in {min_count} rows. Lower min_count.")
    new = new[np.argsort((tally.keys[new] >> 32).astype(np.uint16), kind="stable")]
    positions = {field.name: at for at, field in enumerate(fields)}
    numbers, firsts = np.unique(tally.keys[new] >> 32, return_index=True)
    for number, members in zip(numbers.tolist(), np.split(new, firsts[1:]), strict=False):
        name = str(number) if form == "libffm" else LIBSVM_FIELD
        at = positions.setdefault(name, len(positions))
        features[members] = ledger.add(at, "index", len(members))

    assert tally.peaks is not None
    scales = np.concatenate([old_scales, 1 / np.maximum(tally.peaks[new], 1)]).astype(np.float32)
    known = features != ABSENT
    ledger.credit(features[known], tally.mass[known] * scales[features[known]])
    keys = np.concatenate([old_keys, tally.keys[new]])
    rescaled = scales if (scales != 1).any() else None
    indices = Indices(len(keys), form == "libffm", len(positions), keys, rescaled)
    return [_field(name) for name in positions], indices
