"""Converts the journal's training examples to a learner's input."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from stream_alp.array_types import Floats
from stream_alp.features.batch import Batch
from stream_alp.features.embedding import (
    LoadEmbedder,
    embed_events,
    embed_for_journal,
    is_made_with,
    stack_embeddings,
    stores_embeddings,
)
from stream_alp.learners.base import UNLABELED, TrainingBatch
from stream_alp.messages.records import Embedding
from stream_alp.models.model_set import ModelSet
from stream_alp.settings import Settings
from stream_alp.state import JournalState, StoredItem, TrainingExample


class TrainingBatchBuilder:
    """Builds batches, and caches the embeddings of items stored under another embedding model."""

    def __init__(self, load_embedder: LoadEmbedder) -> None:
        self._load_embedder = load_embedder
        self._embeddings: dict[int, Embedding] = {}

    def build_batch(
        self, model_set: ModelSet, examples: Sequence[TrainingExample], items: Sequence[StoredItem]
    ) -> TrainingBatch:
        """Return the input for one learner of `model_set`. `items[i]` belongs to `examples[i]`."""
        settings = model_set.settings
        get_index = cache(settings.get_class_index(items[0].event.task).get_index)
        events = [item.event for item in items]
        embeddings: Floats | None
        if stores_embeddings(settings):
            item_ids = [example.item_id for example in examples]
            embeddings = self._get_embeddings(settings, item_ids, items)
        else:
            embeddings = embed_events(events, model_set.embedder)
        labels = [example.label for example in examples]
        return TrainingBatch(
            Batch.from_events(events, embeddings),
            labels=np.array([UNLABELED if x is None else get_index(x) for x in labels], np.int32),
            audited=np.array([example.audited for example in examples], np.bool_),
            votes=[
                {
                    vote.teacher or "": class_index
                    for vote in example.votes
                    if vote.label is not None and (class_index := get_index(vote.label)) is not None
                }
                for example in examples
            ],
        )

    def retain_embeddings(self, state: JournalState) -> None:
        """Evict the cached embedding of every item that `state` no longer stores."""
        items = state.item_store
        self._embeddings = {i: value for i, value in self._embeddings.items() if i in items}

    def _get_embeddings(
        self, settings: Settings, item_ids: Sequence[int], items: Sequence[StoredItem]
    ) -> Floats:
        embeddings: dict[int, Embedding] = {}
        missing_events = {}
        for item_id, item in zip(item_ids, items, strict=True):
            embedding = self._embeddings.get(item_id, item.embedding)
            if embedding is not None and is_made_with(embedding, settings):
                embeddings[item_id] = embedding
            else:
                missing_events[item_id] = item.event
        computed = embed_for_journal(list(missing_events.values()), settings, self._load_embedder)
        for item_id, embedding in zip(missing_events, computed, strict=True):
            if embedding is not None:
                embeddings[item_id] = self._embeddings[item_id] = embedding
        return stack_embeddings([embeddings[item_id] for item_id in item_ids])
