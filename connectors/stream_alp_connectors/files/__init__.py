"""Reads data files as events, and writes CSV."""

from stream_alp_connectors.files.csv_writer import write_csv
from stream_alp_connectors.files.errors import InvalidFileError, InvalidRow
from stream_alp_connectors.files.mapping.options import Columns, ReadLimits
from stream_alp_connectors.files.reader import read_events

__all__ = ["Columns", "InvalidFileError", "InvalidRow", "ReadLimits", "read_events", "write_csv"]
