"""The pretrained peer: scikit-learn's logistic regression on embeddings, refitted in batches."""

import warnings
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from stream_alp.learners.query_budget import INITIAL_TOKENS, compute_token_balance

INVERSE_PENALTIES = (3, 10, 40)
GROWTH_PER_REFIT = 1.04
MAX_ITERATIONS = 200
# Keeps the Gram matrix positive definite when two labeled texts are equal.
JITTER = 1e-4

# With many classes, the first labels are nearly all distinct.
warnings.filterwarnings("ignore", "The number of unique classes is greater")


class Setup(NamedTuple):
    uses_words: bool
    inverse_penalty: float


def create_setups(inverse_penalties):
    """Return the set-ups by name, with and without words for each of `inverse_penalties`."""
    return {
        f"embedding{' and words' * uses_words}, C={value}": Setup(uses_words, value)
        for uses_words in (False, True)
        for value in inverse_penalties
    }


def build_features(events, embeddings, word_bags):
    """Return the embeddings with a task indicator, and `word_bags` as a sparse matrix."""
    tasks = np.unique([event.task for event in events], return_inverse=True)[1]
    dense = np.hstack([embeddings, np.eye(tasks.max() + 1)[tasks]], dtype=np.float32)
    return dense, DictVectorizer(sort=False).fit_transform(word_bags)


def predict_with_budget(setup, dense, words, labels, fraction):
    """Predict each batch, then query its smallest margins up to the budget, and refit."""
    model = _JointModel(setup, dense, words) if setup.uses_words else _DenseModel(setup, dense)
    predicted, queried = np.zeros(len(labels), int), []
    start, end, classes = 0, INITIAL_TOKENS, labels[:0]
    while start < len(labels):
        if len(classes) < 2:
            predicted[start:end] = classes[0] if len(classes) else 0
            margins = np.zeros(end - start)
        else:
            probabilities = model.predict_probabilities(slice(start, end))
            predicted[start:end] = classes[probabilities.argmax(axis=1)]
            second, first = np.sort(probabilities)[:, -2:].T
            margins = first - second
        if query_count := int(compute_token_balance(fraction, end, len(queried))):
            queried += (start + margins.argsort(kind="stable")[:query_count]).tolist()
            classes = np.unique(labels[queried])
            if len(classes) > 1 and end < len(labels):
                model.fit(queried, labels[queried])
        start, end = end, min(ceil(end * GROWTH_PER_REFIT), len(labels))
    return predicted


class _DenseModel:
    def __init__(self, setup, dense):
        self._dense = dense
        self._regression = LogisticRegression(C=setup.inverse_penalty, max_iter=MAX_ITERATIONS)

    def fit(self, indices, labels):
        self._regression.fit(self._dense[indices], labels)

    def predict_probabilities(self, indices):
        logits = self._compute_products(indices) + self._regression.intercept_
        return softmax(np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits, axis=1)

    def _compute_products(self, indices):
        return self._dense[indices] @ self._regression.coef_.T


class _JointModel(_DenseModel):
    """The same regression on embeddings and words, fitted in the span of the labeled rows.

    The L2 optimum lies in that span, which has far fewer dimensions than there are bigrams.
    """

    def __init__(self, setup, dense, words):
        super().__init__(setup, dense)
        self._words, self._gram = sparse.csr_array(words), np.empty((0, 0))

    def fit(self, indices, labels):
        """`indices` must extend those of the previous call."""
        dense, words, start = self._dense[indices], self._words[indices], len(self._gram)
        # The factorization reads only the lower triangle.
        self._gram = np.pad(self._gram, (0, len(indices) - start))
        self._gram[start:] = dense[start:] @ dense.T + (words[start:] @ words.T).toarray()
        factor = linalg.cholesky(self._gram + JITTER * np.eye(len(indices)), lower=True)
        self._regression.fit(factor.astype(np.float32), labels)
        row_weights = linalg.solve_triangular(factor.T, self._regression.coef_.T)
        self._dense_weights, self._word_weights = dense.T @ row_weights, words.T @ row_weights

    def _compute_products(self, indices):
        dense, words = self._dense[indices], self._words[indices]
        return dense @ self._dense_weights + words @ self._word_weights
