"""Reads Protobuf messages as dicts, by the field names in their schema."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from io import BytesIO
from typing import Any

import fastavro
from google.protobuf import descriptor_pool, json_format, message_factory

from stream_alp.decoding.base import SchemaReader
from stream_alp_connectors.serialization.proto_compiler import compile_schema
from stream_alp_connectors.serialization.schema_registry import Schema

Convert = Callable[[Any], Any]

# Message indexes are zigzag varints with a count before them, as Avro's integers are.
_read_integer: Any = partial(fastavro.schemaless_reader, writer_schema="int")
_CONVERTERS_BY_FILE: dict[str, Convert] = {
    "google/protobuf/wrappers.proto": lambda message: message.value,
    "google/protobuf/struct.proto": json_format.MessageToDict,
    "google/protobuf/timestamp.proto": lambda message: message.seconds + message.nanos / 1e9,
    "google/protobuf/duration.proto": lambda message: message.seconds + message.nanos / 1e9,
    "confluent/type/decimal.proto": lambda message: Decimal(
        f"{int.from_bytes(message.value, signed=True)}e{-message.scale}"
    ),
}


def create_reader(schema: Schema) -> SchemaReader:
    """Return a decoder of message indexes and a message. Raises ValueError for a bad `schema`."""
    pool, files = descriptor_pool.DescriptorPool(), compile_schema(schema)
    try:
        for file in files:
            pool.Add(file)
    except TypeError as error:
        raise ValueError(str(error)) from None

    @cache
    def get_message_class(indexes: tuple[int, ...]) -> Any:
        name, messages = files[-1].package, files[-1].message_type
        for index in indexes:
            name, messages = f"{name}.{messages[index].name}", messages[index].nested_type
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name.lstrip(".")))

    def read(data: bytes) -> Any:
        indexes, start = _read_indexes(data)
        return _convert_message(get_message_class(indexes).FromString(data[start:]))

    return SchemaReader(read)


def _read_indexes(data: bytes) -> tuple[tuple[int, ...], int]:
    """Return the path to the message's type in its file, and the offset of the message."""
    if data[0] == 0:
        return (0,), 1
    stream = BytesIO(data)
    indexes = tuple(_read_integer(stream) for _ in range(_read_integer(stream)))
    return indexes, stream.tell()


def _convert_message(message: Any) -> Any:
    return _get_message_converter(message.DESCRIPTOR)(message)


@cache
def _get_message_converter(descriptor: Any) -> Convert:
    """Unlike Protobuf's JSON mapping, this keeps 64-bit integers as numbers."""
    if convert := _CONVERTERS_BY_FILE.get(descriptor.file.name):
        return convert
    fields = [(x.name, x.has_presence, _get_field_converter(x)) for x in descriptor.fields]

    def convert_fields(message: Any) -> dict[str, Any]:
        values = {}
        for name, has_presence, convert in fields:
            if not has_presence or message.HasField(name):
                value = getattr(message, name)
                values[name] = convert(value) if convert else value
        return values

    return convert_fields


def _get_field_converter(field: Any) -> Convert | None:
    if field.message_type is not None and field.message_type.GetOptions().map_entry:
        convert_value = _get_field_converter(field.message_type.fields_by_name["value"])
        return lambda entries: {
            str(key): convert_value(x) if convert_value else x for key, x in sorted(entries.items())
        }
    convert: Convert | None = None
    if field.message_type is not None:
        convert = _convert_message
    elif field.enum_type is not None:
        names = {value.number: value.name for value in field.enum_type.values}
        convert = partial(_get_enum_name, names)
    if not field.is_repeated:
        return convert
    return (lambda items: list(map(convert, items))) if convert else list


def _get_enum_name(names: dict[int, str], number: int) -> str:
    return names.get(number) or str(number)
