"""An LRU cache around any embedder."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from stream_alp.array_types import Floats
from stream_alp.features.embedding import Embedder

# About 170 MB at 384 dimensions. A rebuild embeds the same texts again.
DEFAULT_CAPACITY = 100_000


class CachingEmbedder:
    """Caches the embeddings of the `capacity` most recently used texts. Thread-safe."""

    def __init__(self, embedder: Embedder, capacity: int = DEFAULT_CAPACITY) -> None:
        self._embedder = embedder
        self._capacity = capacity
        self._cache: OrderedDict[bytes, Floats] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def pin(self) -> str | None:
        return getattr(self._embedder, "pin", None)

    def __call__(self, texts: Sequence[str]) -> Floats:
        if not texts:
            return self._embedder(texts)
        keys = [blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in texts]
        with self._lock:
            embeddings = {key: self._cache[key] for key in keys if key in self._cache}
        misses = {key: text for key, text in zip(keys, texts, strict=True) if key not in embeddings}
        if misses:
            # Copy each row, because a view would keep its whole batch alive.
            rows = map(np.copy, self._embedder(list(misses.values())))
            embeddings.update(zip(misses, rows, strict=True))
        with self._lock:
            for key, embedding in embeddings.items():
                self._cache[key] = embedding
                self._cache.move_to_end(key)
            while len(self._cache) > self._capacity:
                self._cache.popitem(last=False)
        return np.array([embeddings[key] for key in keys], np.float32)
