"""A worker identity that is stable across restarts and unique among running workers."""

import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from stream_alp.errors import StreamAlpError
from stream_alp_connectors.kafka.config import validate_name


@contextmanager
def claim_identity(app: str, name: str | None = None) -> Iterator[str]:
    """Lock the lowest slot that no running worker on this machine holds, and yield its identity.

    Containers can share a host name without sharing files, so the identity of a worker with no
    `name` includes a random suffix, which is stored in the slot's file.
    Raises StreamAlpError on a platform without POSIX file locks.
    """
    try:
        import fcntl
    except ImportError:
        raise StreamAlpError(
            f"a Kafka worker needs Linux or macOS, not {sys.platform}: use WSL or a container"
        ) from None
    if name is not None:
        validate_name(name)
    for slot in count():
        path = Path(tempfile.gettempdir(), f"stream-alp-{os.getuid()}-{app}-{name or ''}-{slot}")
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if not (suffix := file.read()):
                file.write(suffix := secrets.token_hex(3))
                file.flush()
            yield f"{name}-{slot}" if name else f"{socket.gethostname()}-{slot}-{suffix}"
            return
