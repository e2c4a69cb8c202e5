"""The on-disk kernel cache, in Numba's location: beside the source, or in the user's cache.

It extends Numba's private classes, so only one minor version of Numba is supported.
"""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar

from numba.core.caching import FunctionCache, IndexDataCacheFile

Value = TypeVar("Value")

# After this, the process that holds the lock is presumed to be suspended.
_LOCK_TIMEOUT_SECONDS = 90.0
_NO_CACHE_WARNING = "kernels compile at every start: set NUMBA_CACHE_DIR to a writable directory"


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Stores each kernel with its key, and treats a mismatch as a miss.

    Numba numbers the data files. When processes compile at once without the lock, the index can
    therefore name a file that holds another signature, or an earlier release's kernel.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        stored = super().load(key)
        return stored[1] if stored and stored[0] == (self._source_stamp, key) else None


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache keyed on the whole package. Raises RuntimeError if no directory is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba checks only a kernel's own file, so an upgrade could leave stale callees inlined.
        stamp = self._impl.locator.get_source_stamp(), _hash_package_sources()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_or_create(self, key: Any, create: Callable[[], Value]) -> Value:
        """Return the value for `key`. Of the processes that miss at once, one calls `create`."""
        value: Value | None = self._cache_file.load(key)
        if value is not None:
            return value
        # Imported late, since a warm start does not need it.
        from filelock import FileLock

        with ExitStack() as stack:
            # A caller locks before its callees, so there is no cycle. A timeout is an OSError too.
            with suppress(OSError, NotImplementedError):
                path = f"{self._cache_file._index_path}.lock"
                stack.enter_context(FileLock(path, timeout=_LOCK_TIMEOUT_SECONDS))
            if (value := self._cache_file.load(key)) is None:
                value = create()
                with suppress(OSError):
                    self._cache_file.save(key, value)
            return value


def open_cache(function: Callable[..., Any]) -> KernelCache | None:
    """Return the cache of `function`, or warn and return None if no directory is writable."""
    try:
        return KernelCache(function)
    except RuntimeError:
        warnings.warn(_NO_CACHE_WARNING, RuntimeWarning, stacklevel=1)
        return None


@cache
def _hash_package_sources() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return blake2b(b"".join(map(Path.read_bytes, sources))).digest()
