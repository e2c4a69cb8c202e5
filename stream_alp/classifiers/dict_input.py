"""Parses River's dicts into task, text and features, and converts them to batches."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from stream_alp.errors import BadRecord
from stream_alp.features import rows_of_dicts
from stream_alp.features.batch import Batch
from stream_alp.features.embedding import Embedder
from stream_alp.features.free_text import has_free_text, is_free_text

# Record fields that are never features.
RESERVED_KEYS = frozenset({"id", "task", "label"})
NO_TASK = ""

# A task, a text and features. A plain tuple is faster to create than a NamedTuple.
ParsedInput = tuple[str, str | None, dict[Any, Any]]


def normalize_task(task: Any) -> str:
    """Return `task` as a string; NO_TASK for None."""
    return NO_TASK if task is None else str(task)


def parse_input(x: Mapping[Any, Any], task: Any) -> ParsedInput:
    """Split `x` into its task, text and features. Raises BadRecord if it is not a mapping.

    If `task` is None, a string at `x["task"]` is the task.
    """
    if not isinstance(x, dict):
        if not isinstance(x, Mapping):
            raise BadRecord("bad_features", f"x must be a dict, not a {type(x).__name__}")
        x = dict(x)
    if "task" in x or "id" in x or "label" in x:
        if task is None and isinstance(x.get("task"), str):
            task = x["task"]
        x = {name: value for name, value in x.items() if name not in RESERVED_KEYS}
    if type(task) is not str:
        task = normalize_task(task)
    text = x.get("text")
    if not isinstance(text, str):
        return task, None, x
    features = x.copy()
    del features["text"]
    return task, text, features


def merge_free_text(
    text: str | None, features: dict[Any, Any], enabled: bool
) -> tuple[str | None, dict[Any, Any]]:
    """Move the free text among `features` into `text`, ordered by key.

    It is not `enabled` for an exported model, whose service learned such values as categories.
    """
    keys = [key for key, x in features.items() if isinstance(x, str) and is_free_text(x)]
    if keys and not enabled and text is None:
        message = f"an exported model reads x[{keys[0]!r}] as a category; pass text as x['text']"
        warnings.warn(message, stacklevel=2)
    if not keys or not enabled:
        return text, features
    features = features.copy()
    parts = [features.pop(key) for key in sorted(keys, key=str)]
    return "\n".join([*parts, text] if text else parts), features


def create_batch(
    inputs: Sequence[ParsedInput], embedder: Embedder | None, merges_free_text: bool = False
) -> Batch:
    """Featurize `inputs`. `Batch.events` is left empty, because only `RiverLearner` reads it."""
    tasks, texts, features = zip(*inputs, strict=True)
    if any(features) and has_free_text(chain.from_iterable(map(dict.values, features))):
        merged = map(merge_free_text, texts, features, repeat(merges_free_text))
        texts, features = zip(*merged, strict=True)
    embeddings = embedder([text or "" for text in texts]) if embedder else None
    return Batch((), tasks, rows_of_dicts(texts, features if any(features) else (), embeddings))
