"""The River interface to the papers' learners."""

import numpy as np

from stream_alp.array_types import ClassIndices, Doubles, Flags
from stream_alp.classifiers.base import Classifier
from stream_alp.features.batch import Batch
from stream_alp.learners.binary import BinaryLearner


class BinaryClassifier(Classifier):
    """A two-class classifier that requests a label whenever its learner's priority is positive."""

    _learner: BinaryLearner

    def _predict_with_confidence(self, batch: Batch) -> tuple[ClassIndices, Doubles]:
        return self._learner.predict(batch)

    def _predict_classes(self, batch: Batch) -> ClassIndices:
        return self._predict_with_confidence(batch)[0]

    def _predict_probabilities(self, batch: Batch) -> Doubles:
        class_indices, confidence = self._predict_with_confidence(batch)
        probabilities = np.empty((len(class_indices), 2))
        probabilities[:, 1] = np.where(class_indices, confidence, 1 - confidence)
        probabilities[:, 0] = 1 - probabilities[:, 1]
        return probabilities

    def _query_batch(self, batch: Batch) -> tuple[ClassIndices, Flags]:
        scores = self._learner.score(batch, self._rng)
        if not np.count_nonzero(scores.needs_sample):
            return scores.labels, scores.priority > 0
        # `scores.labels` has the peers' labels here, but the paper reports the task's own.
        class_indices = self._predict_classes(batch)
        self._learn_unlabeled(batch, scores.needs_sample)
        return class_indices, scores.priority > 0
