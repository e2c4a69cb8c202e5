"""Selects the decoder for a service's current settings."""

import logging

from stream_alp.decoding.base import Column, Records, SchemaReader
from stream_alp.decoding.field_values import convert_to_json
from stream_alp.decoding.json_decoder import decode_events
from stream_alp.decoding.mapped_decoder import MappedDecoder
from stream_alp.decoding.source_reader import SourceReader
from stream_alp.decoding.validation import ErrorsByIndex
from stream_alp.features.batch import Batch
from stream_alp.settings import Settings
from stream_alp_connectors.serialization.config import RegistryOptions
from stream_alp_connectors.serialization.schema_cache import SchemaCache

log = logging.getLogger(__name__)


class EventDecoder:
    """Decodes native or mapped records, for any transport. It is not thread-safe.

    With `is_http`, values are plain JSON whatever the settings say, and header names are
    case-insensitive. Methods raise RegistryUnavailableError, after which a call can be repeated.
    """

    def __init__(self, registry_options: RegistryOptions) -> None:
        self._registry_options = registry_options
        self._settings: Settings | None = None
        self._mapped_decoders: dict[bool, MappedDecoder] = {}
        self._source_readers: dict[tuple[tuple[str, ...], bool], SourceReader] = {}
        self._schemas: SchemaCache | None = None
        self._has_reported_key = False

    def decode_events(
        self, records: Records, settings: Settings, *, is_http: bool = False
    ) -> tuple[Batch, ErrorsByIndex]:
        """Return the valid events in order, and the error of each other record by its index."""
        self._apply_settings(settings)
        if not (settings.has_paths or settings.key_format or self._has_reported_key):
            records = self._report_key_use(records)
        if not settings.has_mapping:
            return decode_events(records.values, records.get_key)
        if is_http not in self._mapped_decoders:
            self._mapped_decoders[is_http] = MappedDecoder(settings, self._get_reader, is_http)
        if self._schemas is not None:
            self._schemas.forget_unknown_ids()
        return self._mapped_decoders[is_http].decode_events(records)

    def read_sources(
        self,
        records: Records,
        settings: Settings,
        sources: tuple[str, ...],
        *,
        is_http: bool = False,
    ) -> list[Column]:
        """Return each record's JSON value at each of `sources`: None if absent or unreadable."""
        self._apply_settings(settings)
        if (reader := self._source_readers.get((sources, is_http))) is None:
            reader = SourceReader(settings, sources, self._get_reader, is_http=is_http)
            self._source_readers[sources, is_http] = reader
        return list(map(convert_to_json, reader.read_columns(records, {})))

    def _apply_settings(self, settings: Settings) -> None:
        if settings is not self._settings:
            self._settings, self._mapped_decoders, self._source_readers = settings, {}, {}

    def _get_reader(self, schema_id: int, data_format: str, part: str) -> SchemaReader:
        assert self._settings is not None
        url = self._registry_options.url or self._settings.schema_registry_url or ""
        if self._schemas is None or self._schemas.url != url:
            self._schemas = SchemaCache(url, self._registry_options)
        return self._schemas.get_reader(schema_id, data_format, part)

    def _report_key_use(self, records: Records) -> Records:
        """Without paths, a decoder reads a key only to replace a missing task."""

        def get_key(index: int) -> bytes | None:
            if (key := records.get_key(index)) and not self._has_reported_key:
                self._has_reported_key = True
                log.warning(
                    "an event has no `task`, so its record's key is taken as its task. Set "
                    "--task to the field that holds the task, or confirm this with --task key"
                )
            return key

        return records._replace(get_key=get_key)
