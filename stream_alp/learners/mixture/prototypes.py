"""An event's similarity to each class's description and prototype, which adds to its margin.

A prototype is the sum of a class's labeled embeddings and a multiple of its description. It learns
from one label what separate weights need several for. The two similarities have one weight each
for all classes, which the labels revise, so a useless description is ignored and a reversed one is
used in reverse. A description mixes the class's name with its guidance, as far as each fits the
labels, so that misleading guidance does not spoil a good name.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_alp._native.jit import jit_inline
from stream_alp._native.simd import dot
from stream_alp.array_types import ClassIndices, Doubles, Flags, Floats
from stream_alp.learners.mixture import hyperparameters as hp

DESCRIPTION, PROTOTYPE = range(2)
# The second axis of `History.descriptions`.
NAME, NAME_AND_GUIDANCE = range(2)


class Prototypes(NamedTuple):
    """The first two arrays have a row for each margin, or none if they are not used."""

    # Of unit length, or zero for a class that has no description.
    descriptions: Floats
    sums: Floats
    inverse_norms: Floats
    # The mean and the variance of each similarity's weight.
    means: Doubles
    variances: Doubles


def normalize_rows(rows: Floats) -> Floats:
    """Return `rows` at unit length. A row that is zero, but for rounding, becomes zero."""
    norms = np.sqrt(np.sum(rows * rows, axis=1, keepdims=True))
    return np.divide(rows, np.where(norms > 1e-4, norms, np.inf), dtype=np.float32)


def compute_directions(descriptions: Floats, center: Floats) -> Floats:
    """Return what sets each class's description apart from the others, or from `center`."""
    is_described = descriptions.any(axis=1, keepdims=True)
    if is_described.sum() > 1:
        center = descriptions[is_described.ravel()].mean(axis=0)
    return normalize_rows((descriptions - center) * is_described)


def find_described_classes(
    descriptions: Floats, center: Floats, embeddings: Floats
) -> tuple[ClassIndices, Flags]:
    """Return each embedding's most similar description, and whether the match is significant."""
    centered = normalize_rows((embeddings - center) * embeddings.any(axis=1, keepdims=True))
    directions = compute_directions(descriptions[:, NAME_AND_GUIDANCE], center)
    similarities = np.einsum("ed,cd->ec", centered, directions)
    second, first = np.partition(similarities, -2, axis=1)[:, -2:].T
    noise_std = len(center) ** -0.5
    # The best of many unrelated descriptions is more similar than the best of two.
    threshold = -NormalDist().inv_cdf(hp.FALSE_MATCH_PROBABILITY / len(descriptions))
    is_clear = (first > threshold * noise_std) & (first - second > hp.MIN_LEAD * noise_std)
    return similarities.argmax(axis=1).astype(np.int32), is_clear


def _mix_directions(
    descriptions: Floats, center: Floats, centered: Floats, labels: ClassIndices
) -> Floats:
    """Return each class's direction: the mix of its two texts that best predicts `centered`."""
    guided = compute_directions(descriptions[:, NAME_AND_GUIDANCE], center)
    if np.array_equal(descriptions[:, NAME], descriptions[:, NAME_AND_GUIDANCE]):
        return guided
    parts = np.stack([compute_directions(descriptions[:, NAME], center), guided], axis=1)
    labeled_parts, prior_count = parts[labels], hp.DESCRIPTION_SIMILARITY_LABELS
    # Ridge regression, whose prior mean gives the name alone no weight.
    gram = np.einsum("epd,eqd->pq", labeled_parts, labeled_parts) + prior_count * np.eye(2)
    products = np.einsum("epd,ed->p", labeled_parts, centered).astype(np.float64)
    products[NAME_AND_GUIDANCE] += prior_count * hp.DESCRIPTION_SIMILARITY
    # The sign is left to the similarity's weight, and a class with no name keeps its guidance.
    weights = np.maximum(np.linalg.solve(gram, products), [0, 1e-3]).astype(np.float32)
    return normalize_rows(np.einsum("cpd,p->cd", parts, weights))


def create_prototypes(
    descriptions: Floats, center: Floats, embeddings: Floats, labels: ClassIndices
) -> Prototypes:
    """Return the prior. `embeddings` and `labels` only decide how much a description counts."""
    class_count, width = len(descriptions), len(center)
    directions = np.zeros((class_count, width), np.float32)
    centered = normalize_rows(embeddings - center)
    if descriptions.shape[-1] == width:
        directions = _mix_directions(descriptions, center, centered, labels)
    # Queries select events near the boundary, whose mean says little unless classes are many.
    share = max(1 - hp.MIN_PROTOTYPE_CLASSES / class_count, 0) if width else 0
    sums = directions[:0]
    if share:
        similarity_sum = np.sum(centered * directions[labels])
        prior_sum = hp.DESCRIPTION_SIMILARITY * hp.DESCRIPTION_SIMILARITY_LABELS
        similarity = (similarity_sum + prior_sum) / (len(labels) + hp.DESCRIPTION_SIMILARITY_LABELS)
        sums = directions * np.float32(max(similarity, 0) * hp.DESCRIPTION_LABELS)
    if class_count == 2:
        directions = directions[1:] - directions[:1]
    shares = np.array([1 - share, share])
    prototypes = Prototypes(
        directions if directions.any() else directions[:0],
        sums,
        np.zeros(len(sums), np.float32),
        hp.SIMILARITY_MEANS * shares,
        (hp.SIMILARITY_STDS * np.array([1, share])) ** 2,
    )
    _update_norms(prototypes)
    return prototypes


def scale_prototypes(prototypes: Prototypes, prior: Prototypes, factor: float) -> None:
    """Keep `factor` times what was learned, and weigh it as `prior` does its descriptions."""
    prototypes.sums[:] = prior.sums + max(factor, 0) * normalize_rows(prototypes.sums)
    prototypes.means[DESCRIPTION] *= factor
    prototypes.variances[:] = prior.variances
    _update_norms(prototypes)


def _update_norms(prototypes: Prototypes) -> None:
    squares = np.sum(prototypes.sums**2, axis=1)
    prototypes.inverse_norms[:] = 1 / np.sqrt(squares + hp.PROTOTYPE_NORM_FLOOR)


@jit_inline(fastmath=True)
def compute_similarities(
    prototypes: Prototypes, margin: int, embedding: Floats, scale: float, out: Doubles
) -> float:
    """Fill `out` for the centered `embedding` of length 1 / `scale`. Return their weighted sum."""
    out[DESCRIPTION] = out[PROTOTYPE] = 0
    if len(prototypes.descriptions):
        out[DESCRIPTION] = scale * dot(embedding, prototypes.descriptions[margin])
    if len(prototypes.sums):
        scale *= prototypes.inverse_norms[margin]
        out[PROTOTYPE] = scale * dot(embedding, prototypes.sums[margin])
    means = prototypes.means
    return float(means[DESCRIPTION] * out[DESCRIPTION] + means[PROTOTYPE] * out[PROTOTYPE])


@jit_inline(fastmath=True)
def add_to_prototype(prototypes: Prototypes, label: int, embedding: Floats, weight: float) -> None:
    """Add the centered `embedding`, at length `weight`, to the prototype of `label`."""
    squares = dot(embedding, embedding)
    if not len(prototypes.sums) or not squares:
        return
    total, factor = prototypes.sums[label], np.float32(weight / math.sqrt(squares))
    for index in range(len(embedding)):
        total[index] += factor * embedding[index]
    prototypes.inverse_norms[label] = 1 / math.sqrt(dot(total, total) + hp.PROTOTYPE_NORM_FLOOR)


@jit_inline
def update_similarity_weights(
    prototypes: Prototypes, similarities: Doubles, slopes: Doubles, curvatures: Doubles
) -> None:
    """Take a Newton step on both weights, from the likelihood's derivatives in each margin."""
    for kind in range(2):
        slope = total = mean = squares = 0.0
        for margin in range(len(slopes)):
            similarity = similarities[margin, kind]
            slope += slopes[margin] * similarity
            total += curvatures[margin]
            mean += curvatures[margin] * similarity
            squares += curvatures[margin] * similarity * similarity
        # With several margins, only their differences matter.
        curvature = squares - mean * mean / (total + 1e-12) * (len(slopes) > 1)
        prototypes.variances[kind] /= 1 + prototypes.variances[kind] * curvature
        prototypes.means[kind] += prototypes.variances[kind] * slope
