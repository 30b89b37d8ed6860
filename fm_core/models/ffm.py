"""The field-aware FM: sum_{i<j} <v[i, field j], v[j, field i]> x_i x_j.

A feature's row holds one block for each field. Scoring transposes the row's blocks into
facing[f, g] = sum_{j in field g} v[j, f] x_j. Feature i of field f then meets all the others in
one dot product with facing[f], which is also its gradient once its own part is taken out.
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.compiled.jit import compiled_methods, f32
from fm_core.compiled.lanes import LINE, load, prefetch, store, total, zeros
from fm_core.dataset import Rows, entries, feature_ahead, value_at

QUAD = 4


@compiled_methods
class FFM(NamedTuple):
    factors: np.ndarray  # (features, width)
    width: int  # fields x block, padded to whole cache lines
    block: int  # the rank, padded to a multiple of QUAD
    facing: np.ndarray  # scratch (fields + 1, width); the last row holds a feature's own block
    energies: np.ndarray  # scratch (fields): the mean square of each row of `facing`

    def interactions(self, rows: Rows, row: int, draw: int) -> float:
        fields, width, block = len(self.energies), self.width, self.block
        for at in range(0, fields * width, LINE):
            store(self.facing, at, zeros(LINE))
        with_itself = zeros(QUAD)
        for entry in entries(rows, row):
            x, own = value_at(rows.values, entry), rows.fields[entry] * block
            for lane in range(0, block, QUAD):
                source, target = rows.ids[entry] * width + lane, own + lane
                term = load(self.factors, source + own, QUAD) * x
                with_itself += term * term
                for _ in range(fields):
                    term = load(self.factors, source, QUAD) * x
                    store(self.facing, target, load(self.facing, target, QUAD) + term)
                    source, target = source + block, target + width
        pairs = zeros(LINE)
        for entry in entries(rows, row):
            field, products, energy = rows.fields[entry], zeros(LINE), zeros(LINE)
            for lane in range(0, width, LINE):
                prefetch(self.factors, feature_ahead(rows, entry) * width + lane)
                others = load(self.facing, field * width + lane, LINE)
                products += load(self.factors, rows.ids[entry] * width + lane, LINE) * others
                energy += others * others
            pairs += products * value_at(rows.values, entry)
            self.energies[field] = total(energy) / f32(width)
        return f32(0.5) * (total(pairs) - total(with_itself))

    def learn(self, rows: Rows, row: int, slope: float, rule: Any, cells: np.ndarray) -> None:
        width, spare = self.width, len(self.energies) * self.width
        for entry in entries(rows, row):
            feature, field, x = rows.ids[entry], rows.fields[entry], value_at(rows.values, entry)
            own = field * width + field * self.block
            for lane in range(0, self.block, QUAD):
                whole = load(self.facing, own + lane, QUAD)
                part = load(self.factors, feature * width + field * self.block + lane, QUAD) * x
                store(self.facing, spare + lane, whole)
                store(self.facing, own + lane, whole - part)
            step = rule.step(cells, feature, slope * x, (slope * x) ** 2 * self.energies[field])
            for lane in range(0, width, LINE):
                gradient = load(self.facing, field * width + lane, LINE) * (slope * x)
                factors = load(self.factors, feature * width + lane, LINE)
                moved = rule.moved(factors, gradient, f32(0), step)
                store(self.factors, feature * width + lane, moved)
            for lane in range(0, self.block, QUAD):
                store(self.facing, own + lane, load(self.facing, spare + lane, QUAD))
