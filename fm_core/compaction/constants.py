"""The tuning constants of compaction, each with its reason."""

COMPACT_RANKS, COMPACT_BYTES = (32, 64, 128, 256), 6e6
"""The student's ranks, tried in order. Past the first, its factors must fit this size."""
TEACHER_BYTES = 640e6
"""Draws that are only distilled may take more memory than those of a stored model."""
COMPACT_TOLERANCE = 0.001
"""A student is close enough once its divergence is this share of the teacher's own error."""
FAR_TOLERANCES = 20
"""A student that is this many tolerances away goes straight to the highest rank."""
RANK_GAIN = 0.9
"""A higher rank is also worth its size if it leaves at most this share of the divergence."""
COMPACT_GAP_MARGIN = 0.6
"""Divergences within this ratio count as alike."""
COMPACT_GAIN = 0.9995
"""A larger or a shrunken student that is no nearer must get below this share of the error."""
SWEEPS_PER_COPY, MAX_COPIES = 120, 4
"""Labelling one recombined copy of the rows costs about eight sweeps, so copies follow sweeps."""
RECOMBINED_ENTRIES = 12e6
"""This bounds the memory of the recombined rows."""
TRAINING_ROW_WEIGHT = 3
"""Beside a recombined row. New rows are more like the real ones."""
STUDENT_EPOCHS = 4
"""More passes gain less than more recombined rows would."""
STUDENT_RATE, STUDENT_SQUARES = 1.5, 8.0
"""The rate grows with the root of the start's divergence, and AdaGrad's first sums with itself."""
STUDENT_SHRINK = 0.1
"""The small start keeps the projection's directions, but must learn their sizes."""
COMPACT_UPDATE_SWEEPS = 8
"""Of ALS, in an update that lacks the old rows. More change almost nothing."""
LAPLACE_CAUTION = 4.0
"""Such an update finds a mode, which overfits more than a mean does. So its priors are firmer."""
NEW_FEATURE_QUANTILE = 0.9
"""A new feature is as uncertain as this quantile of its group, which are the rarest of them."""
NEW_FEATURE_HASTE = 4.0
"""When a student continues, new features start at zero, so their first steps are longer."""
