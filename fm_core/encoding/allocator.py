"""Handing out features, while an encoder is built or grown."""

import numpy as np

from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields import Field
from fm_core.encoding.sparse import Indices, table_keys
from fm_core.encoding.string_array import StringArray, read_only
from fm_core.encoding.target import Target
from fm_core.jit import hashing


class FeatureAllocator:
    """Each feature's prior group and sum of weight times x. A base's features keep their ids."""

    def __init__(self, weight: float, base: Encoder | None = None) -> None:
        self.notes: list[str] = []
        self.new_weight = self._weight = weight
        self.features = 0
        self._groups: dict[tuple[int, str], int] = {}
        self._group_of = [np.empty(0, np.int32)]
        self._credited = [np.empty(0, np.uint32)]
        self._mass = [np.empty(0)]
        if base is not None:
            self._weight += base.weight
            self.features = base.features
            self._groups = {group: at for at, group in enumerate(base.groups)}
            self._group_of.append(base.group_of)
            self.credit(np.arange(base.features), base.means.astype(np.float64) * base.weight)

    def add(self, field: int, role: str, count: int) -> np.ndarray:
        if count:
            group = self._groups.setdefault((field, role), len(self._groups))
            self._group_of.append(np.full(count, group, np.int32))
            self.features += count
        return np.arange(self.features - count, self.features, dtype=np.uint32)

    def add_one(self, field: int, role: str) -> int:
        return int(self.add(field, role, 1)[0])

    def credit(self, features: np.ndarray | int, mass: np.ndarray | float) -> None:
        self._credited.append(np.atleast_1d(features))
        self._mass.append(np.atleast_1d(mass))

    def credit_rest(self, missing: int, placed: float) -> bool:
        """Give `missing` the weight that is not yet placed; return whether there was any."""
        rest = self.new_weight - placed
        if any_rest := rest > 1e-10 * self.new_weight:  # less than that is rounding
            self.credit(missing, rest)
        return bool(any_rest)

    def encoder(
        self, fields: list[Field], target: Target, indices: Indices | None = None
    ) -> Encoder:
        mass = np.bincount(
            np.concatenate(self._credited), np.concatenate(self._mass), self.features
        )
        means = read_only((mass / (self._weight or 1)).astype(np.float32))
        group_of, slots = read_only(np.concatenate(self._group_of)), _table(fields, indices)
        groups = list(self._groups)
        return Encoder(
            fields, target, self.notes, groups, self._weight, group_of, means, slots, indices
        )


def _table(fields: list[Field], indices: Indices | None) -> np.ndarray:
    if indices is not None and indices.keys is not None:
        return hashing.build(table_keys(indices.keys), np.arange(indices.size))
    keys, features = [np.empty(0, np.uint64)], [np.empty(0, np.uint32)]
    for space, field in enumerate(fields):
        if field.kind in ("categorical", "multi"):
            keys += [field.vocabulary.texts.keys(space), StringArray.of([""]).keys(space)]
            features += [field.vocabulary.features, np.array([field.missing], np.uint32)]
    return hashing.build(np.concatenate(keys), np.concatenate(features))
