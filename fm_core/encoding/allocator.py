"""Number the features while an encoder is built or grown."""

from typing import TYPE_CHECKING

import numpy as np

from fm_core.jit.compiler import read_only

if TYPE_CHECKING:
    from fm_core.encoding.encoder import Encoder

NO_FEATURE = -1


class FeatureAllocator:
    """Hands out feature ids, and records each feature's prior group and mean x.

    Features of one field and one role, such as "knot" or "value", form a group that shares a
    prior. When an encoder grows, the features of `base` keep their ids.

    Attributes:
        base: The encoder that is being grown, if any.
        field: The position of the field that `add` gives features to.
        n_features: The number of features so far.
        groups: The number of each group, by its field and role.
        weight: The total weight of the training rows, with those of `base`.
        notes: Remarks for the training report.
    """

    def __init__(self, new_weight: float, base: "Encoder | None" = None) -> None:
        self.base = base
        self.notes: list[str] = []
        self._new_weight = self.weight = new_weight
        self.field = self.n_features = 0
        self.groups: dict[tuple[int, str], int] = {}
        self._group_of = [np.empty(0, np.int32)]
        self._observed, self._weight_sums = [np.empty(0, np.uint32)], [np.empty(0)]
        if base is not None:
            self.weight += base.weight
            self.n_features = base.n_features
            self.groups = {group: at for at, group in enumerate(base.groups)}
            self._group_of.append(base.group_of)
            self.observe(np.arange(base.n_features), base.means.astype(np.float64) * base.weight)

    def add(self, role: str, count: int) -> np.ndarray:
        """Return `count` new features of the current field."""
        if count:
            group = self.groups.setdefault((self.field, role), len(self.groups))
            self._group_of.append(np.full(count, group, np.int32))
            self.n_features += count
        return np.arange(self.n_features - count, self.n_features, dtype=np.uint32)

    def add_one(self, role: str) -> int:
        return int(self.add(role, 1)[0])

    def observe(self, features: np.ndarray | int, weight_sums: np.ndarray | float) -> None:
        """Add to the features' sums of row weight times x."""
        self._observed.append(np.atleast_1d(features))
        self._weight_sums.append(np.atleast_1d(weight_sums))

    def observe_missing(self, missing: int, present_weight: float) -> bool:
        """Count the new rows that had no value under `missing`, and tell whether there were any."""
        rest = self._new_weight - present_weight
        if any_missing := rest > 1e-10 * self._new_weight:  # Less than that is rounding error.
            self.observe(missing, rest)
        return bool(any_missing)

    def group_of(self) -> np.ndarray:
        """Return each feature's group."""
        return read_only(np.concatenate(self._group_of))

    def means(self) -> np.ndarray:
        """Return each feature's weighted mean x over all the training rows."""
        features, sums = np.concatenate(self._observed), np.concatenate(self._weight_sums)
        means = np.bincount(features, sums, self.n_features) / (self.weight or 1)
        return read_only(means.astype(np.float32))
