"""Every statistical tuning constant, each with its reason.

A change here changes the models that training gives. Compare such a change on validation rows of
several data sets, and record the golden predictions again. Sizes of buffers, and constants that
only guard against rounding, stay beside the code that uses them.
"""

# Field types and encoding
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
MIN_MEASURED_VALUES = 100
"""Fewer evenly spaced fractions may be levels that each have a meaning, such as price points."""
SPIKE_RATIO, SPIKE_WINDOW = 3, 11
"""A rounded measurement needs this many times the median rows of a window of values round it.

Its other values are frequent only by rounding, and their indicators would fit noise.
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

UNIX_YEARS = 1995, 2040
"""Numbers are taken for Unix time without a hint from their name only within these years."""
OUTLYING_DATE_SHARE = 0.01
"""Dates far from the others count as mistakes if they fill less than this share at one end."""
ROWS_PER_DAY_FEATURE = 20
"""Days get features of their own once they average this many rows, enough to show a shock."""
MAX_DAY_FEATURES = 2000
"""Over more days than this, the dates are more likely of births than of events."""

RATING_LEVELS = range(3, 12)
"""A rating scale has this many levels. Two values are classes, and 0 to 10 has eleven."""
MIN_ROWS_PER_RATING_LEVEL = 1.5
"""Ratings repeat, so a short list such as 1, 2, 3, 4 is not taken for them."""
MAX_RATING = 10
"""Evenly spaced targets beyond this, such as 100, 200 and 300, are more likely amounts."""

# Validation
MIN_ROWS_TO_VALIDATE = 50
"""With fewer rows, the validation rows would be too few to tell one model from another."""
VALIDATION_SHARE = 0.1
"""The usual compromise between a precise metric and rows left to choose settings with."""
SMALL_DATA_ROWS, SMALL_DATA_VALIDATION_SHARE = 5_000, 0.2
"""A tenth of a small table would give too noisy a metric."""
VALIDATION_ROWS, MAX_VALIDATION_ROWS = 100_000, 250_000
"""The most by default, and for an explicit share. They stay in memory and are scored each epoch."""
SIGNIFICANT_ERRORS = 2.0
"""A gain counts once it exceeds this many standard errors. A smaller one is too often luck."""
ERROR_BLOCKS = 10
"""Batches of validation rows whose spread gives standard errors. More would be too short."""
SPLIT_SAMPLE_ROWS = 200_000
"""The rows by which the split is chosen. They place a cut to within a few rows in a thousand."""
MIN_SORTED_SHARE = 0.9
"""Rows are in order of a date if this share of its changes go one way. Some rows come late."""
MAX_UNDATED_SHARE = 0.1
"""A date that more rows lack does not say when each row happened."""
MIN_COPY_SHARE = 0.02
"""If fewer rows of each class repeat another, they cannot move a metric."""
MIN_COPIED_ROWS = 50
"""With fewer distinct rows than this for each repeat, the file is a table of all the cases."""
MAX_COPY_COVERAGE = 0.9
"""If rows cover this share of all that their values can make, later ones will repeat them."""
MAX_COPY_DISAGREEMENT = 0.2
"""Repeats are copies if their targets differ less than this share as often as any two rows' do."""
IMPORTANCE_ROWS = 400
"""Rows whose Shapley values give the report's importance. A mean needs no more."""

# Counts, amounts and aggregated rows
MIN_AMOUNT_SKEW = 0.75
"""A target that is never negative may want a log link only if it is this skewed."""
AMOUNT_CEILING = 1.25
"""A log link predicts at most this many times the largest target. That leaves room for growth."""
LOSS_TRIAL_ENTRIES = 1e6
"""The sample on which each loss is tried. It keeps the trials a small part of any fit."""
DISPERSION_PRIOR_ROWS = 20
"""A constant's dispersion counts as this many rows, so that a few rows cannot fit it to zero."""
MEAN_FLOOR_SHARE = 0.02
"""In that estimate, this share of the mean is added to each row's, so that none decides it."""
ROWS_PER_INTERVAL_BIN, MAX_INTERVAL_BINS = 150, 20
"""A bin spans twice this many rows, and so has about 15 in each tail of a 90% interval."""
INTERVAL_FLOOR_SHARE = 0.05
"""Predictions count as at least this share of the typical one, so that ratios stay finite."""
MIN_AGGREGATED_SHARE = 0.8
"""Of rows that must look like counts. Pooled rare values and rounded rates spoil some."""
MAX_COUNT_ERROR = 0.1
"""A rate times its trials is a whole number if it lies this near one."""
MAX_SWEEP_TRIALS = 100
"""Past this many trials a row, sweeps stop falling, since a sharp posterior mixes slowly."""

# The gate of promote=if_better
REMEMBERED_ROWS, REMEMBERED_PREDICTIONS = 1 << 17, 1 << 15
"""The hashes of training rows and predictions of validation rows that a model keeps: 1.4 MB."""
COMPARISON_ROWS, COMPARISON_EVENTS, MAX_COMPARISON_SHARE = 1000, 100, 0.5
"""The new rows that a comparison wants, in all and of each class. Half must be left to train on."""
MIN_COMPARISON_ROWS, MIN_COMPARISON_EVENTS = 100, 10
"""With fewer rows, or fewer of one class, the normal approximation of a paired test fails."""
PROMOTION_ERRORS = 1.0
"""The one-standard-error rule. To promote an equal model does no harm, so the bar is low."""
MAX_SEEN_SHARE = 0.02
"""Rows count as new to a large model if it has seen fewer than this share of those it can tell."""
MIN_CALIBRATION_SLOPE = 0.25
"""Drift flattens a good model's slope from 1. Below this, wrong targets are more likely."""
KNOWLEDGE_ROWS, MIN_KEPT_SKILL = 2000, 0.85
"""Old rows on which a new model must keep this share of the champion's skill. Some expires."""
MIN_TRAFFIC_SHARE = 0.01
"""Callers would notice if this share of their requests began to fail."""
MIN_ID_NOVELTY, MAX_LOST_ID_SHARE = 0.001, 0.25
"""Where the first share of rows brings new values, retired ones may fill the second share."""

# Forecasts
FORECAST_ROWS = 200_000
"""The rows whose targets show the course of time. They fix a day's mean well enough."""
FORECAST_BLOCKS = 52
"""Longer logs are read in blocks of several weeks, since the fit's cost is cubic in the periods."""
FORECAST_SERIES, FORECAST_PROBES = 32, 64
"""The frequent features that show whether interactions drift, and the rows that probe a model."""
MIN_FORECAST_PERIODS = 8
"""Fewer periods cannot tell a trend from chance, so their mean is the forecast."""
SHOCK_DAYS = 1.5
"""A storm or a promotion fades in about this time, and so says little about next month."""
WEEKDAY_SHARE = 0.1
"""Weekdays vary by at least this share of the shocks' variance.

Most logs have a weekly pattern, and shocks can hide it from a test. A false one costs little.
"""
OUTLIER_DEVIATIONS = 4.0
"""A period this far from what the others predict is an outlier. Ordinary shocks are skewed."""
TREND_EVIDENCE = 1.5
"""The log likelihood that a trend must add. A random walk can look like one, but won't last."""

# Hyperparameter search
SEARCH_STEPS = {"learning_rate": 2.0, "l2": 4.0, "rank": 2.0}
"""The factor of one move. The loss is flatter in l2 than in the others, so its step is longer."""
SEARCH_RANKS = range(4, 65)
"""A lower rank saves no time, and a higher one makes a model large and slow to serve."""
SEARCH_GAIN = 0.9999
"""A trial must get below this share of the best error to be worth following."""
SEARCH_WORK = 40e6
"""Cache lines that an online trial's epoch may touch. It sets the size of the search's sample."""
ONLINE_TRIALS, BATCH_TRIALS = (6, 24), 7
"""Small data affords more online trials. A batch solver searches only in l2."""

# Online solvers
ONLINE_RATES = {"adagrad": 0.25, "ftrl": 0.25, "sgd": 0.03}
"""First guesses, divided by the root of a row's entries, since each entry moves the score."""
ONLINE_L2 = 0.005
"""The first guess for balanced labels. It is small because every row charges it again."""
ONLINE_INIT_SCALE = 0.05
"""Of the first factors, over the root of a row's entries, so that the pair terms start near 0."""
INITIAL_WEIGHT_SQUARES, INITIAL_FACTOR_SQUARES = 1.0, 0.1
"""AdaGrad's sums start above zero, so that one row cannot move a weight far."""
SUPERVISED_FACTOR_SQUARES = 8.0
"""With a target, a higher start keeps the factors of rare features from memorising their rows."""
FIELD_WEIGHT_SQUARES = 1e-5
"""An FwFM's field weights have tiny gradients, which are products of small factors."""
MAX_ONLINE_EPOCHS = 50
"""Early stopping usually ends training well before this."""
UNVALIDATED_ROWS, MAX_UNVALIDATED_EPOCHS = 1_000_000, 10
"""With no validation rows to stop early on, training ends after this many rows or epochs."""
PATIENCE_ROWS, MAX_PATIENCE = 500_000, 5
"""Early stopping waits this many rows, or at most this many epochs, for a lower error."""
RATE_DECAY_ROWS = 1_000_000
"""From this many rows the rate falls as 1 / epoch, since later epochs only refine the weights."""
DIVERGED_LOSS = 5.0
"""A constant's mean loss is at most 0.7, on a standardised target and on labels alike."""
DIVERGENCE_RETRIES = 6
"""How often a rate that we chose is quartered before the fit fails."""
LINEAR_BASELINE_ROWS = 3_000_000
"""Rows that the linear baseline learns from in all, so that it adds little to the fit's time."""
CALIBRATION_EVENTS = 40_000
"""Rows of the rarer class on which the bias is refitted. They fix its rate to within 0.5%."""
ROWS_PER_THREAD = 100_000
"""With fewer, averaging the threads' weights costs more than another thread saves."""
ROWS_PER_JOINING_WORKER = 250_000
"""Young factors grow in other directions on each worker, so workers join in one by one."""
AVERAGING_GAIN = 24
"""A row's features move together, so each nears its optimum sooner than it would alone."""

# Batch solvers and ALS
BATCH_EPOCHS = {"closed_form": 10_000, "gd": 300, "als": 30}
"""The first two stop sooner once they converge. One ALS sweep gains much more than one step."""
BATCH_RANK, BATCH_L2 = 8, 4.0
"""One fixed penalty supports fewer factors than Gibbs's learned priors. The search moves l2."""
BATCH_INIT_SCALE = 0.3
"""Of the first factors, over the root of a row's entries: enough to leave the saddle at zero."""

# Gibbs sampling
SMALL_INIT, LARGE_INIT = (16, 1.25), (32, 3.5)
"""Each start's rank and scale. Noisy data wants small factors, and clean interactions large."""
INIT_SWEEPS, INIT_MIN_ROWS = 30, 100
"""The length of the trial of each start, and the validation rows needed to compare them."""
GIBBS_MARGIN = 0.99
"""The large start, or a linear model, must get below this share of the default's error."""
GIBBS_SWEEPS, GIBBS_SWEEP_SCALE = (120, 1200), 180_000
"""Sweeps are the scale over the cube root of a sweep's work, so larger data gets fewer."""
GIBBS_SWEEPS_PER_ROW = 1.5
"""A tiny table's posterior is so wide that further sweeps would not change the predictions."""
GIBBS_MAX_ENTRIES, GIBBS_MAX_ITEMS = 12e6, 20_000
"""Past these, `auto` avoids Gibbs. It trains slowly, and ranks with one pass for each draw."""
GIBBS_MAX_EXCESS = 4
"""Times those entries, if relations make a sweep cheap enough. Distilling still reads them all."""
MAX_CHAINS = 4
"""Every chain needs its own burn-in and working memory, so more add little."""
MIN_DRAWS, USUAL_DRAWS, MAX_DRAWS = 16, 64, 256
"""With fewer than the first, the mean over the draws is too noisy to beat one point estimate."""
DRAW_CACHE_LINES, GIBBS_MODEL_BYTES = 2500, 192e6
"""What scoring one row may read, and the size of all draws. Both bound the number of draws."""
LINEAR_BASELINE_SWEEPS = 40
"""A linear model has no factors to find, so its chain needs only a short burn-in."""
VALIDATION_POINTS = 48
"""Sweeps at which the validation rows are scored. Scoring at all would slow the fit."""
OVER_RELAXATION, UNRELAXED_SWEEPS = 0.9, 3
"""Over-relaxation mixes faster, but far from the posterior it only delays the approach."""
FIXED_PRIOR_SWEEPS = 5
"""The factors need these sweeps to find the signal, or learned priors would shrink them to 0."""
PRIOR_SHAPE, NOISE_PRIOR_RATE = 2.0, 0.1
"""Of weak Gamma priors, on a group's precision and on that of a standardised target's noise."""
LINEAR_PRIOR_VARIANCE = 2.0
"""Of a row's linear term at the start. It is a little wider than a standardised target."""
NOISE_SCALE_SWEEPS, NOISE_SCALE_PRIOR = 5, 20
"""Categories' noise scales change slowly, and a Gamma(20, 20) prior holds rare ones near 1."""
NOISE_SCALE_MAX_SKEW = 1.0
"""With a skewed target the quiet rows are the low ones, and favouring them would bias the mean."""
MIN_NOISE_ROWS = 100
"""The noise variance leaves out the rows of fallbacks only if this many others remain."""

# Compact models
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

# Updates and unseen values
REPLAY_BYTES = 8e6
"""The encoded rows that a model keeps. That is about 150,000 rows of eight fields."""
CONTINUED_EPOCHS = 2, 5
"""For a small online update that cannot refit: without validation rows, and at most with them."""
RESUMED_SWEEP_SHARE, MIN_RESUMED_SWEEPS = 1 / 8, 24
"""Of a fresh fit's sweeps. Resumed chains need almost no burn-in, and the rest only averages."""
UPDATE_SWEEPS = {"gibbs": 4, "als": 16}
"""For each draw. A Gibbs model averages many draws, so each needs fewer sweeps."""
NEW_GROUP_VARIANCE, NEW_FEATURE_PEERS = 0.01, 2000
"""A new feature's prior comes from this many old ones of its group, or is narrow without any."""
FALLBACK_ENTRIES, FALLBACK_ROWS = 4_000_000, (200, 20_000)
"""The work to calibrate fallbacks. With too many fields to afford it, each matters little."""
INTERVAL_SAMPLES = 256
"""Monte Carlo samples of an unseen value. They give its deviation to within about 5%."""

# Ranking
RANKING_RANK, RANKING_INIT_SCALE = 64, 0.01
"""Factors carry nearly all of a ranking model, so it gets more. They start almost at zero."""
RANKING_RATES = {"adagrad": 0.15, "ftrl": 0.15, "sgd": 0.05}
"""These are not searched, because the falling penalty already gives a series of models."""
RANKING_L2, RANKING_L2_HALF_LIFE = 0.06, 24
"""The penalty starts strong, and halves in this many epochs."""
RANKING_VALIDATION_ROWS = 100, 200_000
"""With fewer than the first, NDCG is too noisy to stop on. More than the second add only time."""
MIN_RANKING_EPOCHS, USUAL_RANKING_EPOCHS, MAX_RANKING_EPOCHS = 2, 20, 200
"""For a small update, for a fit without validation, and the most that validation may choose."""
RANKING_CHECK_EPOCHS, RANKING_PATIENCE = 4, 2
"""Epochs between validations, which scan the catalogue, and validations without a gain."""
NDCG_TOLERANCE = 0.02
"""NDCG is noisy and its peak is flat, so changes within this share of the best do not count."""
RANKING_RECENCY = 3
"""The average over epochs weighs epoch t by about t squared, so that early ones fade."""
RANKING_DIVERGED_LOSS = 100.0
"""A model that knows nothing has a pairwise loss of log 2."""
NEGATIVE_SAMPLES = 5
"""More make harder negatives, until they are mostly items that the context would like."""
MAX_CONTEXT_BOOST = 3
"""The most by which a quiet context's rows are weighted up, so that no single step is huge."""
VALIDATION_CONTEXTS = 2000
"""Each context costs a scan of the catalogue."""
REPEAT_SHARE = 0.1
"""If this share of validation rows repeat a training pair, seen items count as right answers."""
