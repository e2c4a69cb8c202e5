"""The core's interface to sentence embeddings. A connector supplies the embedder."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from stream_alp.array_types import Floats
from stream_alp.errors import InvalidSettingsError
from stream_alp.features.static_table import StaticTable
from stream_alp.messages.records import Embedding, Event
from stream_alp.settings import Settings

Embedder = Callable[[Sequence[str]], Floats]
# Maps `Settings.embedding_source` to its embedder, whose optional `pin` attribute identifies the
# weights. It is called often, so it should cache.
LoadEmbedder = Callable[[str], Embedder]


def reject_embedder(model: str) -> Embedder:
    """The default `LoadEmbedder`, which always raises `InvalidSettingsError`."""
    raise InvalidSettingsError(f"embeddings from {model!r} need an embedder, and none was given")


def get_embedder(
    settings: Settings, load_embedder: LoadEmbedder, table: bytes | None = None
) -> Embedder | None:
    """Return the embedder of `settings`, or None if they use none.

    `table` is the stored form of their static table, which then needs no loading.
    """
    if settings.features == "static" and table is not None:
        return StaticTable(table)
    source = settings.embedding_source
    return None if source is None else load_embedder(source)


def embed_events(events: Sequence[Event], embedder: Embedder | None) -> Floats | None:
    """Return one embedding row for each event's text, or None without an `embedder`."""
    return None if embedder is None else embedder([event.text or "" for event in events])


def pin_table(settings: Settings, table: Embedder | None) -> Settings:
    """Return `settings` with the pin of `table`. Raises InvalidSettingsError for another pin."""
    pin = getattr(table, "pin", None)
    if settings.static_pin not in (None, pin):
        raise InvalidSettingsError(
            f"{settings.static_model} has the hash {pin}, and static_pin is {settings.static_pin}"
        )
    return replace(settings, static_pin=pin)


def stores_embeddings(settings: Settings) -> bool:
    """Return whether items are stored with their embeddings. Static ones are cheap to recompute."""
    return settings.features == "embeddings"


def embed_for_journal(
    events: Sequence[Event], settings: Settings, load_embedder: LoadEmbedder
) -> Sequence[Embedding | None]:
    """Return each event's embedding in its stored form, so that training need not recompute it."""
    is_needed = events and stores_embeddings(settings)
    embeddings = embed_events(events, get_embedder(settings, load_embedder) if is_needed else None)
    if embeddings is None:
        return [None] * len(events)
    model, pin = settings.embedding_model, settings.embedding_pin
    return [Embedding(model, row.tobytes(), pin) for row in embeddings.astype("<f2")]


def pin_embedding_model(settings: Settings, load_embedder: LoadEmbedder) -> Settings:
    """Return `settings` with the weights that its embedding model resolves to now, if unpinned."""
    if not stores_embeddings(settings) or settings.embedding_pin is not None:
        return settings
    embedder = load_embedder(settings.embedding_model)
    return replace(settings, embedding_pin=getattr(embedder, "pin", None))


def is_made_with(embedding: Embedding, settings: Settings) -> bool:
    """Return whether `embedding` is from the model in `settings`. No pin matches every pin."""
    is_same_pin = embedding.pin in (None, settings.embedding_pin)
    return embedding.model == settings.embedding_model and is_same_pin


def stack_embeddings(embeddings: Sequence[Embedding]) -> Floats:
    """Decode stored embeddings into one float32 matrix."""
    values = np.frombuffer(b"".join(embedding.float16 for embedding in embeddings), "<f2")
    return values.reshape(len(embeddings), -1).astype(np.float32)
