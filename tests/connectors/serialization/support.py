"""Decodes through a registry, for the tests of real and fake ones."""

import json

from stream_alp.decoding.base import Records
from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from stream_alp_connectors.serialization.config import RegistryOptions
from stream_alp_connectors.worker.event_decoder import EventDecoder


def frame(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def create_record_schema(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def decode(values, url, key=None, decoder=None, **mapping):
    """Return each record's event as a dict, or its error as `REASON: DETAIL`."""
    settings = Settings().apply_changes({"schema_registry_url": url, **mapping})
    decoder = decoder or EventDecoder(RegistryOptions(unknown_id_grace_seconds=0))
    batch, errors = decoder.decode_events(
        Records(values, lambda i: (0, i), lambda _: key), settings
    )
    events = (json.loads(encode(event)) for event in batch.events)
    return [
        f"{errors[i].reason}: {errors[i]}" if i in errors else next(events)
        for i in range(len(values))
    ]
