"""One process's access to a schema registry. This module needs no extra."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from stream_alp.errors import InvalidSettingsError, TransientError
from stream_alp.settings import validate_registry_url


class RegistryUnavailableError(TransientError):
    """A schema cannot be loaded now. The record may be valid, so it must be decoded again."""


@dataclass(frozen=True)
class RegistryOptions:
    """`url` replaces the service's `schema_registry_url`. Raises InvalidSettingsError."""

    url: str | None = None
    # USER:PASSWORD, for HTTP basic authentication.
    auth: str | None = field(default=None, repr=False)
    # The path of a PEM certificate.
    ca: str | None = None
    timeout_seconds: float = 5.0
    # How long an id that the registry does not have is retried, before its records are rejected.
    unknown_id_grace_seconds: float = 5.0
    get_time: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        if self.url is not None:
            validate_registry_url(self.url)
        if self.auth is not None and ":" not in self.auth:
            raise InvalidSettingsError("--schema-registry-auth must be USER:PASSWORD")
        # Otherwise whoever can configure the service could redirect the credentials.
        if self.auth is not None and self.url is None:
            raise InvalidSettingsError("--schema-registry-auth needs --schema-registry-url")
