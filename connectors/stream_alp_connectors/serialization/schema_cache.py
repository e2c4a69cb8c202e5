"""Builds a reader for each schema that records were written with."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from stream_alp.decoding.base import SchemaReader
from stream_alp.errors import BadRecord, MissingExtraError
from stream_alp_connectors.serialization.config import RegistryOptions, RegistryUnavailableError

if TYPE_CHECKING:
    from stream_alp_connectors.serialization.schema_registry import RegistryClient

# Records with unknown ids pause scoring for at most one part in this many.
_GRACE_INTERVAL_FACTOR = 12


class _Reader(NamedTuple):
    format: str
    reader: SchemaReader


class SchemaCache:
    """Caches the schemas of the registry at `url`, which never change."""

    def __init__(self, url: str, options: RegistryOptions) -> None:
        self.url = url
        self._options = options
        self._client: RegistryClient | None = None
        self._readers: dict[int, _Reader] = {}
        self._compile_errors: dict[int, str] = {}
        self._unknown_ids: set[int] = set()
        self._grace_start_time = -inf

    def get_reader(self, schema_id: int, data_format: str, part: str) -> SchemaReader:
        """See `GetReader`. The TransientError is RegistryUnavailableError."""
        if not any(
            schema_id in x for x in (self._readers, self._compile_errors, self._unknown_ids)
        ):
            self._load_schema(schema_id)
        if schema_id in self._unknown_ids:
            raise BadRecord("unknown_schema", f"{self.url} has no schema with id {schema_id}")
        if (cause := self._compile_errors.get(schema_id)) is not None:
            raise BadRecord("unknown_schema", f"schema {schema_id} is invalid: {cause}")
        if (reader := self._readers[schema_id]).format != data_format:
            detail = f"schema {schema_id} is {reader.format}: set --{part}-format {reader.format}"
            raise BadRecord("malformed", detail)
        return reader.reader

    def forget_unknown_ids(self) -> None:
        """Look them up again, because they may have been registered since."""
        self._unknown_ids.clear()

    def _load_schema(self, schema_id: int) -> None:
        try:
            from stream_alp_connectors.serialization import avro, protobuf, schema_registry
        except ImportError:
            # The worker keeps running, so that it can execute a `configure` that undoes this.
            error = MissingExtraError("A schema registry", "registry")
            raise RegistryUnavailableError(str(error)) from None
        self._client = self._client or schema_registry.RegistryClient(self.url, self._options)
        if (schema := self._client.fetch_schema(schema_id)) is None:
            self._require_grace_elapsed(schema_id)
            if not self._unknown_ids and self._client.is_empty():
                raise RegistryUnavailableError(
                    f"the schema registry {self.url} is empty, and records need schema {schema_id}"
                )
            self._unknown_ids.add(schema_id)
            return
        module = {"avro": avro, "protobuf": protobuf}.get(schema.format)
        try:
            reader = module.create_reader(schema) if module else SchemaReader(bytes)
            self._readers[schema_id] = _Reader(schema.format, reader)
        except ValueError as error:
            self._compile_errors[schema_id] = str(error)

    def _require_grace_elapsed(self, schema_id: int) -> None:
        """A replica of the registry can lag behind the one at which a producer registered."""
        now, grace_seconds = self._options.get_time(), self._options.unknown_id_grace_seconds
        if now - self._grace_start_time > grace_seconds * _GRACE_INTERVAL_FACTOR:
            self._grace_start_time = now
        if now - self._grace_start_time < grace_seconds:
            raise RegistryUnavailableError(f"{self.url} has no schema with id {schema_id} yet")
