"""Models with a real encoder and random weights, so that every term of the score matters."""

import numpy as np

from fm_core.encoding.builder import build_encoder
from fm_core.encoding.stats import ColumnStats
from fm_core.io import chunks
from fm_core.losses import Loss
from fm_core.models import ModelSpec
from fm_core.models.parameters import Parameters, with_fields
from fm_core.models.poly2 import FeatureCrosses, list_pairs
from fm_core.options import Options
from fm_core.predictor import Predictor
from fm_core.retrieval.catalogue import Catalogue

FORMS = {
    "linear": {"kind": "linear", "rank": 0},
    "linear draws": {"kind": "linear", "rank": 0, "draws": 3},
    "poly2": {"kind": "poly2", "rank": 0, "paired": True},
    "fm": {"kind": "fm", "rank": 5},
    "fm draws": {"kind": "fm", "rank": 20, "draws": 3},
    "fm with pairs": {"kind": "fm", "rank": 5, "draws": 2, "paired": True},
    "ffm": {"kind": "ffm", "rank": 5},
    "fwfm": {"kind": "fwfm", "rank": 5},
}


def random_model(source, kind, rank, draws=1, paired=False, loss="squared", **options):
    options, (chunk,) = Options(**options), chunks(source)
    encoder = build_encoder(ColumnStats.of(chunk, options), options, 1 << 20)
    spec, random = ModelSpec.by_name[kind](rank, encoder.n_fields), np.random.default_rng(0)

    def normal(*size):
        return random.normal(0, 0.3, size).astype(np.float32)

    pairs = None
    if paired:
        crossed = np.ones((spec.n_fields, spec.n_fields), bool)
        rows = with_fields(encoder.encode(chunk)[0], encoder.field_of)
        pairs = FeatureCrosses(
            encoder.n_features, crossed, np.unique(list_pairs(rows, crossed).indices)
        )
    parameters = Parameters(
        spec,
        encoder.field_of,
        bias=random.normal(size=draws),
        linear=normal(encoder.n_features + (len(pairs.codes) if pairs else 0), draws),
        factors=normal(encoder.n_features, draws * spec.width) * np.tile(spec.factor_mask(), draws),
        field_weights=normal(spec.n_field_weights, 1),
        crosses=pairs,
    )
    catalogue = Catalogue.collect(encoder, options, [chunk]) if options.item_field else None
    return Predictor(encoder, parameters, Loss.named(loss), {}, catalogue)
