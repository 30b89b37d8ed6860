"""Models with a real encoder and random weights, so that every term of the score matters."""

import numpy as np

from fm_core.encoding.builder import build_encoder
from fm_core.encoding.stats import ColumnStats
from fm_core.io import chunks
from fm_core.models.parameters import IDENTITY, ModelSpec, Parameters, with_fields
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


def random_model(source, kind, rank, draws=1, paired=False, link=IDENTITY, **options):
    options, (chunk,) = Options(**options), chunks(source)
    encoder = build_encoder(ColumnStats.of(chunk, options), options, 1 << 20)
    shape, random = ModelSpec(kind, rank, encoder.n_fields), np.random.default_rng(0)

    def normal(*size):
        return random.normal(0, 0.3, size).astype(np.float32)

    pairs = None
    if paired:
        crossed = np.ones((shape.fields, shape.fields), bool)
        rows = with_fields(encoder.encode(chunk)[0], encoder.field_of)
        pairs = FeatureCrosses(encoder.features, crossed, np.unique(list_pairs(rows, crossed)[1]))
    parameters = Parameters(
        shape,
        encoder.field_of,
        bias=random.normal(size=draws),
        linear=normal(encoder.features + (len(pairs.codes) if pairs else 0), draws),
        factors=normal(encoder.features, draws * shape.width) * np.tile(shape.factor_mask(), draws),
        field_weights=normal(shape.fields**2 if kind == "fwfm" else 0, 1),
        pairs=pairs,
    )
    catalogue = Catalogue.collect(encoder, options, [chunk]) if options.item_field else None
    return Predictor(encoder, parameters, link, {}, catalogue)
