"""Explains a prediction by deleting words and features, and predicting again.

It needs only a model's probabilities, so it serves every learner and every embedding. It names
only what the event itself holds.
"""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from stream_alp.array_types import Doubles
from stream_alp.errors import BadRecord
from stream_alp.features import split_tokens
from stream_alp.limits import (
    MAX_EXPLAINED_CHARACTERS,
    MAX_EXPLAINED_FEATURES,
    MAX_EXPLANATION_LIMIT,
    MAX_NAME_CHARACTERS,
)
from stream_alp.messages.records import EventId, Label

# More parts than this are screened in blocks, so that time stays near linear in the text's length.
_MAX_BLOCK_COUNT = 128
# No valid task has this name, so a learner treats it as a task without labels.
_NEW_TASK = "?" * (MAX_NAME_CHARACTERS + 1)
_MIN_PROBABILITY = 1e-12

EventInput = tuple[str, str | None, dict[Any, Any]]
"""A task, a text and features."""

Content = tuple[str | None, dict[Any, Any]]
"""A text and features."""

PredictProbabilities = Callable[[Sequence[Content], Sequence[str]], Sequence[Doubles]]
"""Returns a matrix for each task, with a row for each content and a column for each class."""

Kind = Literal["word", "feature", "other", "baseline"]
_Part = tuple[Kind, Any]


class Contribution(Struct, frozen=True):
    """A signed share of the margin. `value` is the sum of `from_task` and `from_peers`."""

    kind: Kind
    name: str
    value: float
    from_task: float
    from_peers: float


class Explanation(Struct, frozen=True, omit_defaults=True):
    """Why an event has `label` and not `alternative`. `margin` is their log odds.

    `from_peers` is the margin that a task without labels would have, and `from_task` is the
    remainder. The values of `contributions` add up to `margin`. Only a service sets the last four.
    With the `source` "label", an authoritative teacher decided, and the margin is only the model's.
    """

    label: Label
    alternative: Label
    margin: float
    from_task: float
    from_peers: float
    contributions: list[Contribution]
    id: EventId | None = None
    task: str | None = None
    abstain: bool = False
    source: Literal["model", "label"] = "model"


def explain_event(
    predict: PredictProbabilities,
    event: EventInput,
    classes: Sequence[Label],
    label_index: int,
    has_peers: bool,
    limit: int,
) -> Explanation:
    """Explain the class at `label_index` by the `limit` words and features that matter most.

    Deleting the first k of them lowers the margin by the sum of their values. Without `has_peers`,
    everything is due to the task. Raises ValueError for a `limit` out of range, and BadRecord
    for an event that is too large.
    """
    if not 0 <= limit <= MAX_EXPLANATION_LIMIT:
        raise ValueError(f"limit must be from 0 to {MAX_EXPLANATION_LIMIT}, got {limit!r}")
    task, text, features = event
    max_length, max_count = MAX_EXPLAINED_CHARACTERS, MAX_EXPLAINED_FEATURES
    if len(text or "") > max_length or len(features) > max_count:
        detail = f"an explained event may have {max_length:,} characters and {max_count:,} features"
        raise BadRecord("too_large", detail)
    pieces = split_tokens(text) if text else [""]
    indices_by_word: dict[str, list[int]] = {}
    for index in range(1, len(pieces), 2):
        indices_by_word.setdefault(pieces[index], []).append(index)

    def delete_parts(parts: Sequence[_Part]) -> Content:
        kept_pieces, kept_features = pieces.copy(), features.copy()
        for kind, name in parts:
            if kind == "feature":
                del kept_features[name]
            else:
                for index in indices_by_word[name]:
                    kept_pieces[index] = " "
        return text and "".join(kept_pieces), kept_features

    alternative_index = -1

    def compute_margins(contents: Sequence[Content], tasks: Sequence[str]) -> list[Doubles]:
        """Return each task's margins on the event and then on `contents`."""
        nonlocal alternative_index
        probabilities = predict([(text, features), *contents], tasks)
        if alternative_index < 0:
            others = probabilities[0][0].copy()
            others[label_index] = -1
            alternative_index = int(others.argmax())
        logs = [np.log(np.maximum(x, _MIN_PROBABILITY)) for x in probabilities]
        return [x[:, label_index] - x[:, alternative_index] for x in logs]

    def compute_effects(blocks: Sequence[Sequence[_Part]]) -> Doubles:
        [margins] = compute_margins(list(map(delete_parts, blocks)), [task])
        effects: Doubles = np.abs(margins[1:] - margins[0])
        return effects

    parts: list[_Part] = [("word", word) for word in indices_by_word]
    parts += [("feature", name) for name, value in features.items() if value is not None]
    ranked = _rank_parts(parts, compute_effects)[:limit]
    path = [*(delete_parts(ranked[: index + 1]) for index in range(len(ranked))), (None, {})]
    margins = compute_margins(path, [task, _NEW_TASK] if has_peers else [task])
    totals = margins[0].tolist()
    peers = margins[1].tolist() if has_peers else [0.0] * len(totals)
    steps = zip(
        [*ranked, ("other", ""), ("baseline", "")], *map(_diff, (totals, peers)), strict=True
    )
    return Explanation(
        classes[label_index],
        classes[alternative_index],
        totals[0],
        totals[0] - peers[0],
        peers[0],
        [Contribution(kind, str(name), x, x - part, part) for (kind, name), x, part in steps],
    )


def _diff(margins: list[float]) -> list[float]:
    """Return the decrease at each step, and the last margin."""
    return [before - after for before, after in pairwise([*margins, 0.0])]


def _rank_parts(
    parts: list[_Part], compute_effects: Callable[[Sequence[Sequence[_Part]]], Doubles]
) -> list[_Part]:
    """Return the parts whose deletion alone moves the margin most, in descending order."""
    while True:
        size = -(-len(parts) // _MAX_BLOCK_COUNT) or 1
        blocks = [parts[start : start + size] for start in range(0, len(parts), size)]
        effects = compute_effects(blocks)
        order = np.argsort(-effects, kind="stable")[
            : min(MAX_EXPLANATION_LIMIT, np.count_nonzero(effects))
        ]
        parts = list(chain.from_iterable(blocks[index] for index in order))
        if size == 1:
            return parts
