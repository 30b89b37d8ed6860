"""The statistical constants of encoding, each with its reason."""

INFERENCE_SAMPLE_SIZE = 100
"""A column's type is judged from this many distinct cells, so the cost does not grow with it."""
MIN_PARSED_SHARE = 0.5
"""A column is parsed in full as numbers or dates only if about this share of its sample parses.

The bar is low because this is only a first filter. `MAX_UNPARSED_ROW_SHARE` decides.
"""
MAX_UNPARSED_ROW_SHARE = 0.05
"""Words count as missing numbers if they fill at most this share of the rows that the numbers do.

A few typing errors should not turn a column of measurements into categories.
"""
MAX_UNPARSED_TOKENS = 5
"""Up to this many distinct words count as missing numbers, however many rows they fill.

Placeholders such as "unknown" are frequent but have few spellings. Each word must be outnumbered
by this many distinct numbers, or else the numbers are more likely codes among other codes.
"""
MIN_LIST_CELL_SHARE = 0.2
"""Text holds lists if this share of its sample has a "|". A list of one value has none."""
MIN_COUNTRY_CODE_SHARE = 0.8
"""NA is a value if more than this share of a column's sample looks like codes such as "DE"."""

MIN_SINGLETONS_TO_POOL = 20
"""Categories seen once share their field's fallback feature if there are at least this many.

They then teach the model what an unseen value is like. Fewer rows would teach it too little.
"""

MAX_SPLINE_KNOTS = 12
"""More knots could follow a finer curve, but each has its own weight and factors to learn."""
MIN_SPLINE_KNOTS = 3
"""Three knots are the fewest that can draw a U shape."""
ROWS_PER_SPLINE_KNOT = 20
"""Small tables get one knot for this many rows, so that every knot has rows to learn from."""
TREND_CLIP_DEVIATIONS = 4.0
"""A spline's linear term is clipped this many standard deviations from the mean.

Otherwise one outlier would dominate the gradient in training, or the score in serving.
"""
MIN_EXACT_VALUE_ROWS = 10
"""A number gets an indicator feature if it fills this many rows.

A frequent value, such as 0 in a count, often behaves unlike its neighbours.
"""
MAX_EXACT_VALUES = 100_000
"""This bounds the indicator features that frequent numbers add to one field."""
MAX_ID_SINGLETON_SHARE = 1 / 3
"""Whole numbers may be ids if those seen once fill less than this share of the rows.

The share is the Good-Turing estimate of how often a new row holds a new value. An indicator
feature helps only if its value comes back.
"""
FLOAT32_MATCH_TOLERANCE = 1e-3
"""Numbers that are equal as float32 are one value if they differ by at most this much.

The unit is the field's standard deviation. A larger gap is real, even if float32 hides it.
"""

RATING_LEVELS = range(3, 12)
"""A rating scale has this many levels. Two values are classes, and 0 to 10 has eleven."""
MIN_ROWS_PER_RATING_LEVEL = 1.5
"""Ratings repeat, so a short list such as 1, 2, 3, 4 is not taken for them."""
MAX_RATING = 10
"""Evenly spaced targets beyond this, such as 100, 200 and 300, are more likely amounts."""
