"""Active-learning baselines built from River and Vowpal Wabbit.

Each reads the same unigrams and bigrams as the mixture (binary, at unit norm), or numbers
standardized over the whole stream, and queries the recent event with the smallest margin.
"""

from collections import defaultdict
from functools import partial

import numpy as np
from river import linear_model, optim
from vowpalwabbit import Workspace

from stream_alp.features import featurize_events
from stream_alp.learners.query_budget import compute_token_balance

POOL_SIZE = 200
TASK_INTERCEPT_VALUE = 0.5


def featurize_for_peers(events):
    """Return a dict from feature index to value for each event."""
    rows = featurize_events(events)
    hashes, columns = np.unique(rows.hashes, return_inverse=True)
    if len(hashes) * rows.size == len(columns):
        table = np.empty((rows.size, len(hashes)))
        table[np.repeat(np.arange(rows.size), len(hashes)), columns] = rows.values
        table = (table - table.mean(axis=0)) / np.maximum(table.std(axis=0), 1e-12)
        return [dict(enumerate(row)) for row in table.tolist()]
    bags = np.split(columns, rows.row_offsets[1:-1])
    return [dict.fromkeys(bag.tolist(), max(len(bag), 1) ** -0.5) for bag in bags]


class RiverBaseline:
    """Logistic or softmax regression with AdaGrad."""

    def __init__(self, class_count, *, per_task, rate=0.5, task_intercept=False):
        self._class_count, self._per_task = class_count, per_task
        self._task_intercept = task_intercept
        model_class = (
            linear_model.LogisticRegression if class_count == 2 else linear_model.SoftmaxRegression
        )
        self._models = defaultdict(lambda: model_class(optim.AdaGrad(rate)))

    def prepare(self, features, task):
        # Softmax regression has no intercept of its own.
        features = features if self._class_count == 2 else features | {-1: 0.3}
        if self._task_intercept:
            features = features | {-2 - task: TASK_INTERCEPT_VALUE}
        return features, task if self._per_task else ""

    def predict_probabilities(self, example):
        probabilities = self._models[example[1]].predict_proba_one(example[0])
        return [probabilities.get(class_index, 0.0) for class_index in range(self._class_count)]

    def learn(self, example, label, weight):
        weighted = {"w": weight} if self._class_count == 2 else {}
        self._models[example[1]].learn_one(example[0], label, **weighted)


class VowpalBaseline:
    """Logistic loss on shared weights, with a copy or an intercept for each task, or neither."""

    def __init__(self, class_count, *, per_task, rate, task_intercept=False):
        self._binary, self._has_task = class_count == 2, per_task or task_intercept
        output = "--link logistic" if self._binary else f"--oaa {class_count} --probabilities"
        options = f"--quiet -b 22 -l {rate} --loss_function logistic {output}"
        self._model = Workspace(options + (" -q tw" if per_task else ""))

    def prepare(self, features, task):
        line = "|w " + " ".join(f"{name}:{value:.4g}" for name, value in features.items())
        return f"{line} |t task{task}" if self._has_task else line

    def predict_probabilities(self, example):
        probability = self._model.predict(example)
        return [1 - probability, probability] if self._binary else probability

    def learn(self, example, label, weight):
        self._model.learn(f"{2 * label - 1 if self._binary else label + 1} {weight} {example}")


PEERS = {
    "River pooled": partial(RiverBaseline, per_task=False),
    "River pooled, rate 0.1": partial(RiverBaseline, per_task=False, rate=0.1),
    "River per task": partial(RiverBaseline, per_task=True),
    "River task intercept, rate 0.15": partial(
        RiverBaseline, per_task=False, rate=0.15, task_intercept=True
    ),
    "VW task intercept, rate 0.5": partial(
        VowpalBaseline, per_task=False, rate=0.5, task_intercept=True
    ),
    "VW pooled, rate 0.5": partial(VowpalBaseline, per_task=False, rate=0.5),
    "VW pooled, rate 2": partial(VowpalBaseline, per_task=False, rate=2),
    "VW shared+task, rate 0.5": partial(VowpalBaseline, per_task=True, rate=0.5),
    "VW shared+task, rate 2": partial(VowpalBaseline, per_task=True, rate=2),
}


def predict_with_budget(peer, examples, labels, fraction, balanced=False):
    """Predict each example before learning it, and query a `fraction` of the labels."""
    predicted = np.empty(len(labels), int)
    margins = np.empty(len(labels))
    class_counts = np.ones(labels.max() + 1)
    query_count = 0
    for index, example in enumerate(examples):
        probabilities = peer.predict_probabilities(example)
        second, first = sorted(probabilities)[-2:]
        predicted[index], margins[index] = probabilities.index(first), first - second
        if compute_token_balance(fraction, index + 1, query_count) >= 1:
            oldest = max(0, index + 1 - POOL_SIZE)
            queried_index = oldest + margins[oldest : index + 1].argmin()
            margins[queried_index] = np.inf
            query_count += 1
            label = int(labels[queried_index])
            class_counts[label] += 1
            peer.learn(
                examples[queried_index],
                label,
                class_counts.mean() / class_counts[label] if balanced else 1.0,
            )
    return predicted
