"""The first entries of a new service, for Kafka and embedded mode."""

import logging
import secrets
from collections.abc import Callable

from msgspec.structs import asdict, replace

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp.features.embedding import pin_embedding_model, pin_table
from stream_alp.journal import (
    JournalEntry,
    ServiceCreated,
    TableChunkStored,
    create_entry,
    create_initial_entry,
    decode_entry,
)
from stream_alp.learners.registry import validate_model_spec
from stream_alp.messages.table_chunks import split_table
from stream_alp.settings import Settings
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.embeddings import load_embedder, load_static_table

log = logging.getLogger(__name__)


class SettingsConflictError(StreamAlpError):
    """The service exists, with settings other than those of this `init`."""


def select_default_features(settings: Settings) -> Settings:
    """Return `settings` with static features if the learner and the table allow, else unchanged."""
    # The other learners reproduce papers or wrap River's, which are defined on sparse features.
    if settings.learner != "mixture":
        return settings
    try:
        load_static_table(settings.static_model)
    except InvalidSettingsError as error:
        log.warning("using --features %s: %s", settings.features, error)
        return settings
    return replace(settings, features="static")


def create_initial_entries(
    settings: Settings, uses_default_features: bool, get_time: Callable[[], float]
) -> list[JournalEntry]:
    """Return the validated settings, with any embedder pinned, and then any static table."""
    if uses_default_features:
        settings = select_default_features(settings)
    validate_model_spec(settings, load_embedder)
    settings, chunks = pin_embedding_model(settings, load_embedder), []
    if settings.features == "static":
        table = load_static_table(settings.static_model)
        settings, chunks = pin_table(settings, table), split_table(table.data)
    now = get_time()
    return [
        create_initial_entry(secrets.token_hex(3), settings, now),
        *(create_entry(chunk.index + 2, now, TableChunkStored(chunk)) for chunk in chunks),
    ]


def find_differences(settings: Settings, stored: Settings, uses_default_features: bool) -> set[str]:
    """Return the names of the `settings` that an `init` would have stored with other values."""
    # The default, and the weights that a name resolves to, may differ from the first `init`.
    if uses_default_features and stored.features == "static":
        settings = replace(settings, features="static")
    static_pin = settings.static_pin or stored.static_pin
    settings = replace(settings, embedding_pin=stored.embedding_pin, static_pin=static_pin)
    return {name for name, value in asdict(settings).items() if value != getattr(stored, name)}


def require_same_settings(
    service: ServiceClient,
    settings: Settings,
    uses_default_features: bool,
    service_name: str,
    first_entry: bytes | None = None,
) -> None:
    """Raise SettingsConflictError unless each of `settings` has its current or its first value.

    So the `init` that created a service still succeeds after any `configure`.
    """
    names = find_differences(settings, service.read_settings(), uses_default_features)
    if first_entry and isinstance(created := decode_entry(first_entry).payload, ServiceCreated):
        names &= find_differences(settings, created.settings, uses_default_features)
    if names:
        raise SettingsConflictError(
            f"{service_name} already exists with other settings: {', '.join(sorted(names))}. "
            "Use `stream-alp configure` to change them, or --if-missing to keep them"
        )
