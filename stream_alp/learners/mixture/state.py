"""The arrays that the kernels work on.

The margin of task t on event x is `a * shared(x) + c * own_t(x) + b * bias_t`. Every weight is a
Gaussian belief, and (a, c, b) is one of a few *roles*, over which each task holds a belief too.
Labels that may not change the shared weights train the task's *private* correction to them.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba import types
from numba.experimental import structref
from numpy.typing import NDArray

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import Doubles, Floats, Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.covariance import Covariance
from stream_alp.learners.mixture.history import History
from stream_alp.learners.mixture.prototypes import Prototypes
from stream_alp.learners.mixture.transform.encoder import EncodedEvent, FeatureTransform

Key = TypeVar("Key")

ROLE_NAMES = ("peers", "peers and self", "self", "opposite of peers", "base rate")
ROLE_COUNT = len(ROLE_NAMES)
PEERS, PEERS_AND_SELF, SELF, OPPOSED, BASE_RATE = range(ROLE_COUNT)

# Field names are stored in exported models. Every index counts the labels of the history.
_DETECTOR_FIELDS = [
    ("label_count", "i8"),
    ("error_cusum", "f8"),
    # The label at which `error_cusum` last left 0.
    ("onset_index", "i8"),
    # 1 + the class of the confident errors since the onset; 0 for none, -1 for several.
    ("error_class", "i8"),
]
TASK_RECORD = np.dtype(
    [
        *_DETECTOR_FIELDS,
        # The task's part of the group's `error_cusum`, valid while the two onsets are equal.
        ("group_cusum", "f8"),
        ("group_onset_index", "i8"),
        # The group's `label_count` at the task's last probe.
        ("last_probe", "f8"),
        ("salt", "i8"),
        # The task has own weights once `label_count` exceeds this.
        ("own_weights_threshold", "i8"),
        ("has_private_weights", "?"),
        ("role_likelihoods", "f8", (ROLE_COUNT,)),
        # Their values after the last refit.
        ("refit_likelihoods", "f8", (ROLE_COUNT,)),
    ],
    align=True,
)
GROUP_RECORD = np.dtype(
    [
        *_DETECTOR_FIELDS,
        ("labeled_task_count", "i8"),
        ("is_balanced", "?"),
        # While only one task has labels, nothing distinguishes its weights from the shared ones.
        ("has_single_task", "?"),
        # The largest log odds that features can contribute under the base-rate role.
        ("base_rate_limit", "f8"),
        ("inverse_temperature", "f8"),
        ("temperature_precision", "f8"),
        ("mean_variance", "f8"),
        ("probe_deficit", "f8"),
        ("mean_probe_interval", "f8"),
        ("role_counts", "f8", (ROLE_COUNT,)),
    ],
    align=True,
)

# The rows of `Model.rates`: each class's share of the events, and of the labels.
EVENT_RATES, LABEL_RATES = range(2)
# The last axis of a weight table. The reduction is 1 minus the variance, so zeros are the prior.
MEAN, VARIANCE_REDUCTION = range(2)
# The third row of a block of `Weights.own_dense`, after those two.
PRIVATE_MEAN = 2


class Weights(NamedTuple):
    """There is one margin for two classes, and otherwise one a class. It is the first axis."""

    # The prior standard deviation of each dense weight.
    prior_stds: Floats
    dense_mean: Floats
    # Of the dense weights before those that `Model.embedding_covariance` covers.
    dense_covariance: Floats
    # By slot and then margin, so that one feature's weights are adjacent.
    shared: Floats
    # The own and private sparse weights of all tasks, at slots that each task's salt scatters.
    own: Floats
    # The dense ones: a block of three rows for each task row and margin. Task rows wrap around.
    own_dense: Floats


class Model(NamedTuple):
    """The parameters of one model. Kernels update its arrays in place."""

    transform: FeatureTransform
    weights: Weights
    # One for all margins.
    embedding_covariance: Covariance
    prototypes: Prototypes
    # A `TASK_RECORD` for each task. Row 0 stands for every task that has no row.
    tasks: NDArray[Any]
    # By task and margin.
    biases: Doubles
    # One `GROUP_RECORD`.
    group: NDArray[Any]
    rates: Doubles


class Workspace(NamedTuple):
    """The intermediate results of a prediction, which the update then reads."""

    event: EncodedEvent
    # The embedding of a stored example.
    embedding: Floats
    # For each margin: the fields below.
    parts: Doubles
    similarities: Doubles
    # The derivatives of a label's log likelihood along each margin's shared part.
    slopes: Doubles
    curvatures: Doubles
    # A margin's dense covariance times the dense vector.
    gain: Floats
    roles: Doubles
    # For each role: how far uncertainty flattens each margin, and each class's probability.
    damping: Doubles
    role_probabilities: Doubles
    probabilities: Doubles


SHARED, OWN, SPARSE_VARIANCE, DENSE_VARIANCE, OWN_VARIANCE = range(5)


@structref.register
class _HandleType(types.StructRef):  # type: ignore[misc]
    pass


class Handle(structref.StructRefProxy):  # type: ignore[misc]
    """A model and its history as one argument: Numba takes 2 us to unpack them at every call."""


structref.define_proxy(Handle, _HandleType, ["model", "history", "model_index"])


@jit_kernel
def create_handle(model: Model, history: History, model_index: int) -> Any:
    """Return the handle of `model`, which serves the tasks with this `model_index`."""
    return Handle(model, history, model_index)


@jit_kernel
def allocate_workspace(model: Model, max_feature_count: int) -> Workspace:
    """Return a workspace for events of up to `max_feature_count` features."""
    margin_count, width = model.weights.dense_mean.shape
    class_count = model.rates.shape[1]
    event = EncodedEvent(
        np.empty(2 * max_feature_count, np.uint32),
        np.empty(2 * max_feature_count, np.float32),
        np.empty(max_feature_count, np.uint16),
        np.empty(len(model.transform.whitening), np.float32),
        np.empty(width, np.float32),
    )
    return Workspace(
        event,
        np.empty(len(model.transform.embedding_center), np.float32),
        np.empty((margin_count, 5)),
        np.empty((margin_count, 2)),
        np.empty(margin_count),
        np.empty(margin_count),
        np.empty(width, np.float32),
        np.empty(ROLE_COUNT),
        np.empty((ROLE_COUNT, margin_count)),
        np.empty((ROLE_COUNT, class_count)),
        np.empty(class_count),
    )


@jit_kernel
def find_max_row_length(row_offsets: Integers) -> int:
    """Return the largest feature count of any row, and at least 1."""
    length = 1
    for row in range(len(row_offsets) - 1):
        length = max(length, row_offsets[row + 1] - row_offsets[row])
    return length


def create_own_dense(row_count: int, margin_count: int, width: int) -> Floats:
    """Return the untrained `Weights.own_dense` for `row_count` task rows."""
    max_row_count = max(hp.MAX_OWN_DENSE_WEIGHTS // (3 * margin_count * width), 2)
    return np.zeros((min(row_count, max_row_count), margin_count, 3, width), np.float32)


def _resize_model(model: Model, rows: Integers) -> Model:
    own_dense = create_own_dense(len(rows), *model.weights.dense_mean.shape)
    own_dense[: len(model.weights.own_dense)] = model.weights.own_dense
    weights = model.weights._replace(own_dense=own_dense)
    return model._replace(weights=weights, tasks=model.tasks[rows], biases=model.biases[rows])


def resize_task_tables(
    history: History, models: dict[Key, Model], row_count: int
) -> tuple[History, dict[Key, Model]]:
    """Return copies with `row_count` task rows. The new rows are like row 0."""
    old_count = len(history.usage)
    rows = np.append(np.arange(old_count), np.zeros(row_count - old_count, np.int64))
    usage = history.usage[rows]
    usage["owner"][old_count:] = np.arange(old_count, row_count)
    usage["unlabeled_count"][old_count:] = 0
    resized_models = {key: _resize_model(model, rows) for key, model in models.items()}
    return history._replace(usage=usage), resized_models
