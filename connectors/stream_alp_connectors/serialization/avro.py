"""Reads Avro: in batches with the transcoder, and with fastavro where that declines."""

import json
from functools import partial
from io import BytesIO
from typing import Any, cast

import fastavro

from stream_alp.decoding.avro_transcoder import create_transcoder
from stream_alp.decoding.base import SchemaReader
from stream_alp_connectors.serialization.schema_registry import Schema


def create_reader(schema: Schema) -> SchemaReader:
    """Return a reader of data written with `schema`. Raises ValueError if that is invalid."""
    named_schemas: dict[str, Any] = {}
    try:
        *references, definition = (
            json.loads(text, object_hook=_drop_logical_type)
            for text in (*schema.references.values(), schema.text)
        )
        for reference in references:
            fastavro.parse_schema(reference, named_schemas, _ignore_default_error=True)
        # Only a parsed record keeps `named_schemas`. This wrapper adds no bytes.
        fields = [{"name": "value", "type": definition}]
        wrapper = {"type": "record", "name": "StreamAlpWrapper", "fields": fields}
        # Producers with older libraries register defaults of the wrong type.
        parsed = fastavro.parse_schema(wrapper, named_schemas, _ignore_default_error=True)
    # It raises its own exceptions, and several built-in ones.
    except Exception as error:
        raise ValueError(repr(error)) from None
    if definition == "bytes":
        # Confluent's serializers write top-level bytes without a length.
        return SchemaReader(bytes)
    read: Any = fastavro.schemaless_reader
    [field] = cast(dict[str, Any], parsed)["fields"]
    return SchemaReader(
        lambda data: read(BytesIO(data), parsed)["value"],
        partial(create_transcoder, field["type"], named_schemas),
    )


def _drop_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    """Keep times as numbers, as they are in Kafka Connect's JSON."""
    if node.get("logicalType") != "decimal":
        node.pop("logicalType", None)
    return node
