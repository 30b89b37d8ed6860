"""A model's numbers by field and value, in the units of the score, so that they rebuild it."""

import numpy as np

from fm_core.data.csr import CSRBatch, values_of
from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.models.parameters import Parameters


class Coefficients:
    """Training standardises the target and scales libsvm values. These numbers have that undone."""

    def __init__(self, encoder: Encoder, parameters: Parameters) -> None:
        self._encoder, self._parameters, target = encoder, parameters, encoder.target
        self._scale = target.scale
        self.bias = float(parameters.bias.mean() * target.scale + target.centre)
        scales = encoder.sparse_index.scales if encoder.sparse_index else None
        self._x_scales = np.ones(encoder.n_features, np.float32) if scales is None else scales

    def weights(self, field: str) -> dict[str, float]:
        linear = self._parameters.linear
        return {
            name: float(linear[at].mean()) * self._scale * float(self._x_scales[at])
            for name, at in self._encoder.feature_names(field)
        }

    def factors(self, field: str) -> dict[str, np.ndarray]:
        """The mean score of D draws of rank k is the score of one FM of rank D x k."""
        parameters, spec = self._parameters, self._parameters.spec
        if not spec.width:
            raise OptionError(f"A {spec.name} model has no factors.")
        table = parameters.factors
        if indices := self._encoder.sparse_index:  # An imported FM may keep them in a second copy.
            table = table[-indices.size :]
        is_factor = np.tile(spec.factor_mask(), parameters.draws)
        # Factors enter the score in pairs, so each takes the root of the scale.
        scales = (self._scale / parameters.draws) ** 0.5 * self._x_scales.astype(np.float64)
        return {
            name: table[at, is_factor].reshape(spec.factor_shape) * float(scales[at])
            for name, at in self._encoder.feature_names(field)
        }

    def pair_weights(self, first: str, second: str) -> dict[tuple[str, str], float]:
        crosses = self._parameters.crosses
        if crosses is None:
            raise OptionError("Only a poly2 model has a weight for each pair. Use factors.")
        firsts, seconds = self._labels(first), self._labels(second)
        low, high = crosses.members()
        weights = self._parameters.linear[crosses.first :].mean(axis=1, dtype=np.float64)
        weights *= self._scale * self._x_scales[low] * self._x_scales[high]
        return {
            (firsts[one], seconds[other]): weight
            for ones, others in ((low, high), (high, low))
            for one, other, weight in zip(
                ones.tolist(), others.tolist(), weights.tolist(), strict=True
            )
            if one in firsts and other in seconds
        }

    def field_weights(self) -> np.ndarray:
        spec = self._parameters.spec
        if not spec.n_field_weights:
            raise OptionError("Only an fwfm model has a weight for each pair of fields.")
        return spec.field_weight_matrix(self._parameters.field_weights)

    def features(self, row: CSRBatch) -> dict[str, dict[str, float]]:
        """One encoded row's x, keyed as `weights` is."""
        if self._encoder.sparse:
            raise OptionError("The entries of a libsvm or libffm row are already its features.")
        x = dict(zip(row.indices.tolist(), values_of(row).tolist(), strict=True))
        return {
            field.name: {label: x[at] for at, label in self._labels(field.name).items() if at in x}
            for field in self._encoder.fields
        }

    def _labels(self, field: str) -> dict[int, str]:
        """Rare values share the fallback, whose own label comes last and so is kept."""
        return {at: label for label, at in self._encoder.feature_names(field)}
