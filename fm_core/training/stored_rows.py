"""Keep encoded rows among a model's arrays, in few bytes."""

import numpy as np

from fm_core.data.csr import NO_FIELDS, CSRBatch, indptr_of
from fm_core.data.dataset import Dataset
from fm_core.errors import ArtifactError
from fm_core.models.parameters import Parameters
from fm_core.storage.artifact import Arrays, prefixed, section


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def pack(prefix: str, data: Dataset) -> Arrays:
    """Integers get the smallest type that holds them. Values and weights of 1 are left out."""
    rows = data.rows
    arrays = {"lengths": np.diff(rows.indptr), "features": rows.indices, "fields": rows.fields}
    arrays = {name: _narrowed(numbers) for name, numbers in arrays.items()}
    if rows.values is not None:
        is_listed = rows.values != 1
        arrays |= {"listed": np.packbits(is_listed), "values": rows.values[is_listed]}
    if not np.allclose(data.weights, 1, rtol=1e-6, atol=0):
        arrays["weights"] = data.weights
    return prefixed(prefix, arrays | {"targets": data.targets})


def unpack(prefix: str, parameters: Parameters) -> Dataset | None:
    """Invert `pack`, or return None if the model has no such rows.

    Kernels check no bounds, so this checks every length and index.
    """
    if "targets" not in (arrays := section(prefix, parameters.state)):
        return None
    try:
        indptr, indices = indptr_of(arrays["lengths"]), arrays["features"].astype(np.uint32)
        fields, values = arrays["fields"].astype(np.uint16), None
        if "values" in arrays:
            values = np.ones(len(indices), np.float32)
            values[np.unpackbits(arrays["listed"], count=len(indices)).view(bool)] = arrays[
                "values"
            ]
        targets = arrays["targets"].astype(np.float32)
        weights = arrays.get("weights", np.ones(len(targets))).astype(np.float32)
        if (
            (np.diff(indptr) < 0).any()
            or not targets.shape == weights.shape == (len(indptr) - 1,)
            or indices.shape != (indptr[-1],)
            or fields.shape not in (indices.shape, (0,))
            or indices.max(initial=0) >= len(parameters.field_of)
            or fields.max(initial=0) >= parameters.spec.n_fields
        ):
            raise ValueError("they do not fit its features")
    except (ValueError, TypeError, LookupError) as error:
        raise ArtifactError(f"The model's stored rows are damaged: {error}.") from error
    rows = CSRBatch(indptr, indices, values, fields if len(fields) else NO_FIELDS)
    return Dataset(rows, targets, weights)
