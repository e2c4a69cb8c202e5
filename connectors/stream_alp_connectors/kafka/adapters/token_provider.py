"""Calls a user's OAUTHBEARER token provider, and caches its token for all connections."""

import logging
import re
import time
from collections.abc import Callable
from pkgutil import resolve_name
from threading import Lock
from typing import NamedTuple

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors.kafka.adapters.base import TransientKafkaError
from stream_alp_connectors.kafka.config import KafkaConfig

log = logging.getLogger(__name__)

DEFAULT_LIFETIME_SECONDS = 60.0
RETRY_INTERVAL_SECONDS = 1.0
# As seconds this is the year 5138, and as milliseconds 1973.
MIN_MILLISECOND_EXPIRY = 1e11


class Token(NamedTuple):
    """A bearer token, and its expiry in Unix seconds."""

    value: str
    expiry_time: float


class TokenCache:
    """Renews a token halfway through its lifetime. It is thread-safe."""

    def __init__(self, provider: Callable[[], object], get_time: Callable[[], float] = time.time):
        self._provider = provider
        self._get_time = get_time
        self._lock = Lock()
        self._renewal_time = 0.0
        self._failure = ""
        self.last_token = Token("", 0.0)

    def get_token(self) -> Token:
        """Raises TransientKafkaError if the provider fails and the last token has expired."""
        with self._lock:
            if self._get_time() >= self._renewal_time:
                self._renew_token()
            if self._get_time() >= self.last_token.expiry_time:
                raise TransientKafkaError(f"the SASL token provider failed: {self._failure}")
            return self.last_token

    def _renew_token(self) -> None:
        try:
            token = _parse_token(self._provider(), self._get_time())
        except Exception as error:  # The provider is the user's code.
            failure = f"{type(error).__name__}: {error}"
            if self.last_token.value and failure != self._failure:
                log.warning("the SASL token provider failed: %s; retrying", failure)
            self._failure = failure
            self._renewal_time = self._get_time() + RETRY_INTERVAL_SECONDS
        else:
            self.last_token, self._failure = token, ""
            self._renewal_time = (self._get_time() + token.expiry_time) / 2


def create_token_cache(kafka_config: KafkaConfig) -> TokenCache | None:
    """Import the configured provider, if any. Raises InvalidSettingsError."""
    if (name := kafka_config.sasl_token_provider) is None:
        return None
    try:
        function = name if callable(name) else resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidSettingsError(
            f"cannot import --sasl-token-provider {name}: {error}. "
            "Expected MODULE:FUNCTION, installed or on PYTHONPATH"
        ) from None
    if not callable(function):
        raise InvalidSettingsError(f"--sasl-token-provider {name} is not a function")
    return TokenCache(lambda: function(*kafka_config.sasl_token_arguments))


def _parse_token(result: object, now: float) -> Token:
    """Raises ValueError, whose message never contains `result`."""
    match result:
        case str(value):
            expiry_time = now + DEFAULT_LIFETIME_SECONDS
        case (str(value), int(expiry) | float(expiry)):
            expiry_time = expiry / 1000 if expiry >= MIN_MILLISECOND_EXPIRY else expiry
        case _:
            raise ValueError("expected a token, or a tuple of a token and its expiry time")
    # RFC 7628's b64token. Any other character could end the SASL message.
    if not re.fullmatch(r"[\w\-.~+/]+=*", value, re.ASCII):
        raise ValueError("the token is empty, or has characters that are invalid in a bearer token")
    if not now < expiry_time < MIN_MILLISECOND_EXPIRY:
        raise ValueError(f"expected an expiry in the future, as a Unix time, got {expiry_time}")
    return Token(value, expiry_time)
