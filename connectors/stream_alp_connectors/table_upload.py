"""Sends a static table to an existing service, whose workers may have no access to its files."""

import secrets

from stream_alp.errors import StreamAlpError
from stream_alp.features.embedding import pin_table
from stream_alp.messages.commands import UploadTableChunk
from stream_alp.messages.table_chunks import split_table
from stream_alp.settings import Settings
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.embeddings import load_static_table


def upload_table(service: ServiceClient, settings: Settings) -> str | None:
    """Store the table of `settings` unless the service holds it, and return its pin.

    No setting changes. Raises StreamAlpError if the table cannot be loaded or sent.
    """
    if service.read_state().table_store.find(settings.static_pin) is not None:
        return settings.static_pin
    table = load_static_table(settings.static_model)
    pin = pin_table(settings, table).static_pin
    if service.read_state().table_store.find(pin) is None:
        try:
            for chunk in split_table(table.data):
                service.submit_command(UploadTableChunk(secrets.token_hex(8), chunk))
        except StreamAlpError as error:
            raise StreamAlpError(
                f"the settings are unchanged, because the table's upload stopped: {error}"
            ) from None
    return pin
