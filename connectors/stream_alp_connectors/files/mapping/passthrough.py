"""Reads the fields that a service's predictions copy from a file's rows."""

import json
from collections.abc import Sequence
from typing import Any

from stream_alp.decoding.field_values import convert_to_json
from stream_alp.messages.field_paths import resolve_path
from stream_alp_connectors.files.chunks import Table
from stream_alp_connectors.files.mapping.paths import locate_source
from stream_alp_connectors.worker.passthrough import build_fields


class PassthroughReader:
    """Reads `sources`, of which a key or header gives None unless a column has its name."""

    def __init__(self, sources: Sequence[str], header: list[str]) -> None:
        self.sources = sources
        self._paths = [locate_source(source, header) for source in sources]
        self.column_names = {path[0] for path in self._paths if path}

    def read_fields(self, table: Table) -> list[dict[str, Any] | None]:
        """Return each row's value at each source, or None for a row where they are too large."""
        columns = [
            convert_to_json([resolve_path(cell, path[1]) for cell in table.get_column(path[0])])
            if path
            else [None] * len(table.lines)
            for path in self._paths
        ]
        try:
            return build_fields(self.sources, columns)
        except UnicodeEncodeError:
            # JSON may hold a lone surrogate.
            repaired = json.dumps(columns, ensure_ascii=False).encode(errors="replace")
            return build_fields(self.sources, json.loads(repaired))
