"""Make room in a field-aware model for the libffm fields that an update adds."""

from dataclasses import replace

import numpy as np

from fm_core.jit.simd import aligned_zeros
from fm_core.models.parameters import FIELD_AWARE, Parameters
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.online import epochs


def with_new_fields(base: Parameters, problem: FeatureSpace) -> Parameters:
    """`base` with tables for all of the problem's fields. It scores the old fields as before."""
    old, new = base.shape.fields, problem.fields
    if base.shape.kind not in FIELD_AWARE or new == old:
        return base
    shape = base.shape._replace(fields=new)
    if shape.kind == "ffm":
        # Old features get zero factors for the new fields. They still learn, because the new
        # features that they meet start with random ones.
        factors = aligned_zeros(len(base.factors), shape.width)
        factors[:, : base.shape.width] = base.factors
        return replace(base, shape=shape, factors=factors)

    # An FwFM's bias and its table of field pairs. New pairs start as they do in a first fit.
    no_features = replace(problem, field_of=np.empty(0, np.uint16))
    shared = epochs.start(
        no_features, Hyperparameters("fwfm", "adagrad", shape.rank, 0), seed=0
    ).shared
    shared[0] = base.state["shared"][0]
    shared[1:].reshape(new, new, -1)[:old, :old] = base.state["shared"][1:].reshape(old, old, -1)
    state = base.state | {"shared": shared}
    return replace(base, shape=shape, couplings=shared[1:, :1].copy(), state=state)
