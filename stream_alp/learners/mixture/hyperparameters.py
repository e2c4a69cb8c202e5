"""Every tuned constant of the mixture learner.

They were tuned on the first table of docs/benchmarks/labels.md, its drift table and the scenario
suite. docs/benchmarks/ablation.md shows what each mechanism earns. Kernels read them when they
compile. A *weight* counts examples, and a long one as several; a CUSUM is in nats.
"""

import math

import numpy as np

# Text transform

MAX_VOCABULARY_SIZE = 16_000
# With more rows than this, a word must be in three of them and not two.
SMALL_SAMPLE_ROWS = 60
# Further copies of an event would make a topic of it.
MAX_TRANSFORM_COPIES = 3
# Exponents of the inverse document frequency. Rare words say the most about topics, but only in a
# large sample, so that exponent grows between two row counts.
BAG_IDF_EXPONENT = 0.52
TOPIC_IDF_EXPONENTS, TOPIC_IDF_ROW_COUNTS = (0.5, 1.9), (100, 3_000)
# A bigram partly repeats its words.
BIGRAM_WEIGHT = 0.68
# Subspace iterations in a round. Each round starts from the previous topics.
TOPIC_ITERATIONS = 2
# Rounds that fit topics from nothing, and from those of other examples.
NEW_TOPIC_ROUNDS, CANDIDATE_TOPIC_ROUNDS = 4, 2

# Numeric and embedding transforms

MAX_SAMPLE_ROWS = 512
MAX_COLUMNS, MAX_DENSE_COLUMNS = 2_048, 128
LANDMARK_COUNT = 48
# A number in a smaller share of the events counts by its presence and sign alone.
MIN_COLUMN_PRESENCE = 0.02
# In standard deviations.
SOFT_CLIP_LIMIT = 4.0
# In median absolute deviations; for a normal distribution, 8 standard deviations.
OUTLIER_DISTANCE = 12
# A class boundary more likely cuts the directions in which events differ most. So the weights of
# the embedding and of the columns start with this share of those features' own correlation, and
# half of that at the given row count.
EMBEDDING_CORRELATION_SHARE, COLUMN_CORRELATION_SHARE, CORRELATION_ROWS = 0.4, 0.6, 10
# The mean of the first few embeddings is shrunk as if so many more were zero.
EMBEDDING_CENTER_ROWS = 3

# Descriptions and prototypes

# The prior of the weights of the two similarities: to a class's description, and to its prototype.
SIMILARITY_MEANS, SIMILARITY_STDS = np.array([4.0, 45.0]), np.array([3.0, 10.0])
# Prototypes count in proportion to the share of the classes beyond this number.
MIN_PROTOTYPE_CLASSES = 3
# In a prototype, a description counts as this many labels times its similarity to their events.
DESCRIPTION_LABELS = 5.0
# That similarity before any label, and the labels that this guess is worth.
DESCRIPTION_SIMILARITY, DESCRIPTION_SIMILARITY_LABELS = 0.4, 5
# Added to a prototype's squared length, so that a faint description has a low similarity.
PROTOTYPE_NORM_FLOOR = 0.5
# Without labels: how often unrelated descriptions may pass for a match, and the lead that a match
# needs over the next class, in standard deviations of the similarity of two random directions.
FALSE_MATCH_PROBABILITY, MIN_LEAD = 0.05, 0.15

# Priors

# Sparse weights start with a variance of 1, so each norm is the prior deviation of a margin.
BAG_NORM, CATEGORY_NORM, SPARSE_COLUMN_NORM = 5.0, 2.5, 4.0
# The same for each dense block: the constant, topics, columns, landmarks and the embedding. Labels
# revise these gains, whose priors count as so many weights.
GAINS = np.array([1.8, 4.2, 3.5, 3.0, 3.0])
GAIN_PSEUDOCOUNTS = np.array([0.3, 3, 1.4, 1.4, 4])
# Labels that are all of one class would raise the gains without bound.
MAX_GAINS = np.array([3.0, 16, 16, 16, 40])
# Beside text, words should carry part of the base rate, so that unfamiliar text looks uncertain.
TEXT_CONSTANT_SCALE = 0.5
# One boundary among numbers takes smaller weights than those between several classes, and is more
# often nearly straight.
BINARY_NUMERIC_SCALE, BINARY_LANDMARK_SCALE = 0.55, 0.37
# By role: the factors of the shared weights, the own weights and the bias, and the prior in tasks.
SHARED_FACTORS = np.array([1.0, 0.8, 0.0, -1.0, 0.15])
OWN_FACTORS = np.array([0.15, 0.4, 1.0, 0.15, 0.05])
BIAS_FACTORS = np.array([0.15, 1.3, 2.0, 0.1, 1.2])
ROLE_PSEUDOCOUNTS = np.array([0.15, 0.08, 0.01, 0.04, 0.5])
# Fewer tasks are beyond what an embedding can explain. With a larger divisor, a few labels that fit
# by chance commit such a task to its features.
EMBEDDING_ROLE_DIVISORS = np.array([1, 1, 1, 1, 2])
# A few labels fit a few columns, so there is less need to fall back on base rates meanwhile.
NUMERIC_ROLE_DIVISORS = np.array([0.1, 0.1, 1, 0.3, 1])
# A task sees too few of a rare class to judge its own rate, which sways balanced decisions.
BALANCED_ROLE_DIVISORS = np.array([1, 30, 1, 1, 16])
# The largest log odds that features can contribute under the base-rate role.
BASE_RATE_LIMIT = 0.4
# People put a question so that no is the usual answer. That prior bias is worth so many labels.
INITIAL_BIAS_MEAN, INITIAL_BIAS_LABELS = -0.8, 13
# The prior bias for each unit of difference between the two classes' shares, and its limit.
BIAS_MEAN_SLOPE, MAX_BIAS_MEAN = 3.5, 0.6

# Weight tables

# Slots for each feature of the labels so far: collisions stay rare until the next refit.
SLOTS_PER_FEATURE = 8
# A label changes about this many margins, however many there are.
UPDATED_MARGIN_COUNT = 4
MIN_SLOTS_PER_MARGIN, MIN_TOTAL_SLOTS = 1 << 9, 1 << 12
MAX_SLOTS_PER_MARGIN, MAX_TOTAL_SLOTS = 1 << 20, 1 << 22
# Past this many, tasks share their own dense weights.
MAX_OWN_DENSE_WEIGHTS = 1 << 23
# Past each such number of tasks, a new one needs another label before it gets own weights.
TASKS_PER_THRESHOLD_STEP, MAX_OWN_WEIGHTS_THRESHOLD = 512, 8

# Inference

# Words are correlated, so a diagonal variance overstates the uncertainty of an event.
DIAGONAL_FACTOR, UPDATE_DIAGONAL_FACTOR = 0.2, 0.7
INITIAL_INVERSE_TEMPERATURE, UPDATE_INVERSE_TEMPERATURE = 1.2, 1.3
MIN_INVERSE_TEMPERATURE, MAX_INVERSE_TEMPERATURE = 0.3, 8.0
MIN_TEMPERATURE_PRECISION, MAX_TEMPERATURE_PRECISION = 5.0, 200.0
# The extra weight of a rare class's first label, and the label count at which it has halved.
RARE_CLASS_BOOST, RARE_CLASS_LABELS = 1.5, 10
# No variance reaches 0, so slow drift is followed and rounding cannot spoil the covariance.
MAX_VARIANCE_REDUCTION = 0.995
PROCESS_NOISE = 3e-7
# A label does not update the weights of another class that is less probable than this. In a
# large model, it updates none if its error is smaller than this.
MIN_UPDATE_PROBABILITY, LARGE_MODEL_LABELS = 0.003, 4_096
# Below this error, a large model learns a label with a probability in proportion to the error, and
# weighs it by the inverse. An error is the probability of all other classes.
MAX_SAMPLED_ERROR = 0.125
# One in this many labels calibrates a large model. As few update a full covariance, among those
# that would reduce their margin's variance by less than the given share.
SAMPLING_INTERVAL, MAX_THINNED_REDUCTION = 8, 0.005
# Past this many classes, a label's curvature grows towards twice that of one margin.
FEW_CLASSES = 6
# How many labels estimate the variance of the embedding's part of a margin.
EMBEDDING_VARIANCE_LABELS = 20
# A label, or a role, can be outweighed but never ruled out.
LIKELIHOOD_FLOOR, MIN_ROLE_LIKELIHOOD = 0.02, 1e-6
# Tasks with few labels each move the role counts slowly. A huge group gets fewer iterations.
ROLE_ITERATIONS, MAX_ROLE_ROWS = 20, 100_000
# How many events estimate each class's share of the stream: online, and at a refit.
RATE_WINDOW_EVENTS, RATE_SAMPLE_WEIGHT = 256, 512

# Decisions and queries

# Even when the metric is accuracy, a class rarer than this is favored in proportion. It would
# seldom be predicted otherwise, and close calls cost little either way.
RARE_RATE, MAX_RARE_BOOST = 0.05, 3.0
# At first queries favor a rare class far less, since the likeliest events find it soonest. That
# limit has halved when the class has so many labels.
MIN_QUERY_RATE, QUERY_RATE_LABELS = 0.3, 15.0
# The log odds at which a task's own evidence is sufficient: three to one.
MIN_OWN_LOG_ODDS = math.log(3)
# A label helps other events through the dense weights far more than through the rest.
SPARSE_VARIANCE_FACTOR, OWN_VARIANCE_FACTOR = 0.15, 0.3
# An event's distance from the boundary is cut to a uniform draw divided by its exploration weight.
# So a steady share of the labels explores, whatever the budget. The range is short, or exploration
# would take every label while a class is rare and all events look certain.
EXPLORATION_WEIGHT, EXPLORATION_RANGE = 0.02, 0.15
# The share of the labels that should be probes, and how far ahead of that they may run.
PROBE_SHARE, MAX_PROBE_SURPLUS = 0.09, 0.3
# How steeply the log boost of a probe rises with a CUSUM, a task's log wait and the deficit.
PROBE_CUSUM_SLOPE, PROBE_WAIT_SLOPE, PROBE_DEFICIT_SLOPE = 3.0, 3.0, 2.0
# Labels may be slow to come back, and a routine probe must not take the whole budget meanwhile.
MAX_ROUTINE_PROBE_BOOST, MAX_PROBE_BOOST = 3.0, 7.0

# Unlabeled sample

FEATURES_PER_WEIGHT = 512
# The most examples that a transform is fitted to.
MAX_UNLABELED_WEIGHT, MAX_TRANSFORM_LABEL_WEIGHT = 12_000, 4_096
# Between refits, the sample may grow to this before it is cut.
MAX_STORED_UNLABELED_WEIGHT = 18_000
# Unlabeled events requested at first, for each label while the sample grows, and for each after.
INITIAL_UNLABELED_QUOTA, GROWING_QUOTA_PER_LABEL, STEADY_QUOTA_PER_LABEL = 1_500, 30, 1
MAX_STEADY_QUOTA = 256
# A task with no label may exceed the unlabeled examples of all other tasks by this many.
UNLABELED_ALLOWANCE = 100

# Refits

# The growth between refits: at first, past EARLY_LABEL_WEIGHT, and once the transform has enough.
EARLY_REFIT_GROWTH, REFIT_GROWTH, LATE_REFIT_GROWTH = 0.3, 1.0, 3.0
EARLY_LABEL_WEIGHT = 512
# Past this weight, more labels alone give a refit little to improve.
MATURE_LABEL_WEIGHT, MATURE_REFIT_GROWTH = 16_384, 15.0
# While one task's file is taught, its peers' labels must grow this many times more for a refit.
BULK_REFIT_DELAY = 32
# Private labels do not calibrate the model, so a refit does once they are this share of all.
MAX_UNCALIBRATED_SHARE = 0.1
# Without a previous model, passes over growing prefixes find the roles and the gains.
FIRST_PREFIX_LABELS, PREFIX_GROWTH = 32, 4

# Eviction

MAX_LABEL_BYTES = 64 << 20
# The share of that size which an eviction keeps: usually, and while labels come sorted by class.
RETAINED_SHARE, SORTED_RETAINED_SHARE = 0.5, 0.875
# The newest labels fill this share of what is kept. A change of concept may have begun among them.
NEWEST_RETAINED_SHARE = 1 / 16
MIN_RETAINED_CLASS_LABELS = 16

# Labels sorted by class

# Sorted labels are modeled as changing class with this probability.
SORTED_SWITCH_PROBABILITY = 0.03
SORTED_CUSUM_THRESHOLD, MAX_SORTED_CUSUM = 16.0, 24.0
# A checkpoint follows sorted labels of this share of their class or task, and of all labels.
CHECKPOINT_GROWTH, MIN_CHECKPOINT_SHARE, MIN_CHECKPOINT_LABELS = 0.1, 0.01, 32
# For each sorted label: the most stored labels that offset it, and the most draws to find them.
MAX_REHEARSALS, MAX_REHEARSAL_DRAWS = 16, 512

# Isolation

# A task is over its share above this fraction of the recent labels, or a little over an equal one.
MAX_TASK_SHARE, EQUAL_SHARE_TOLERANCE = 1 / 3, 1.3
SHARE_WINDOW_LABELS = 24
# A task with less than this share of all labels is never over its share.
NEGLIGIBLE_SHARE = 0.005
# A task competes for labels if another task has sent one of this many latest examples.
CONTENTION_EXAMPLES = 64
# The distance added for each unit by which a task exceeds its share of the labels.
EXCESS_SHARE_PENALTY = 3.0
# With fewer labels, the other tasks can show nothing.
MIN_PEER_LABELS = 8
# A task also dominates with this share of the examples since the last refit, if they are enough.
NEW_EXAMPLE_SHARE, MIN_NEW_EXAMPLES = 0.5, 100
# An outlier has this share of the labels, and a mean loss this many standard errors too high.
# The standard error is that of at most so many labels, or any slightly harder task would be one.
MIN_OUTLIER_SHARE, OUTLIER_Z, MAX_OUTLIER_LABELS = 0.1, 4.0, 400
# One of two or three equal tasks is checked only when the labels have grown by this factor.
CHECK_GROWTH = 2
# Two sets of examples that differ by a smaller share are not worth two models.
MIN_CANDIDATE_DIFFERENCE = 0.05
# A candidate learns all its labels only if it wins with this many of the other tasks' labels.
SCREENING_PEER_LABELS = 4_096
MAX_CROSS_VALIDATED_LABELS, FOLD_COUNT = 1_024, 4
# The standard errors by which a model must beat the one that serves.
HYSTERESIS = 0.5

# Change of concept

# Teachers make errors, so no single label counts as impossible.
LABEL_NOISE = 0.08
# Subtracted at every label, so that a model no better than the base rate raises no alarm.
CUSUM_ALLOWANCE = 0.05
MIN_ERROR_SURPRISE = 0.5
# One confident error raises the CUSUM past the first of these, and two past the second.
LOW_WARNING_CUSUM, HIGH_WARNING_CUSUM = 1.5, 4.0
# An error this surprising freezes the task's role at once. It would otherwise move the task to the
# base-rate role, whose unconfident predictions get no probes.
FREEZING_SURPRISE = 2.0
# The threshold is the offset plus the slope times the log of the label count, from this count up.
THRESHOLD_OFFSET, THRESHOLD_SLOPE, MIN_THRESHOLD_LABELS = 1.0, 1.5, 30
# The most that one of several tasks can contribute to the group's threshold. That limit makes false
# alarms rarer, so the threshold is lower by the discount.
MAX_TASK_CONTRIBUTION, SEVERAL_TASKS_DISCOUNT = 0.5, 1.5
# A task is established after so many labels of its own, and of the group since it last changed.
ESTABLISHED_LABELS, STABLE_GROUP_LABELS = 6, 150
# With fewer labels for each class there is no concept yet that could change.
MIN_LABELS_PER_CLASS = 2
# The multiples of the old concept that may hold after a change: from its opposite to all of it.
CARRY_OVER_FACTORS = np.linspace(-1, 1, 9)
# A change is canceled when so many labels since it fit at least this multiple best.
MIN_CANCELING_LABELS, MIN_CANCELING_FACTOR = 20, 0.75

# Change of vocabulary

# An event is novel when less than this share as many of its words are known as usual.
MIN_RELATIVE_KNOWN_SHARE, NOVELTY_THRESHOLD = 0.87, 6.0
MIN_KNOWN_SHARE_WINDOW, MAX_KNOWN_SHARE_WINDOW = 5.0, 200.0
# A steady stream may hold gibberish, and a short text's share is mostly chance.
MAX_KNOWN_SHARE_SHORTFALL, FULL_WORD_COUNT = 0.2, 12
# The unlabeled examples that are kept. The latest ones showed the change.
KEPT_UNLABELED_COUNT = 30
