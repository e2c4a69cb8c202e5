"""Reads a Parquet file, or a directory of them, with PyArrow, a batch of rows at a time."""

import operator
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, compress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from stream_alp.errors import MissingExtraError
from stream_alp_connectors.files.chunks import CHUNK_ROW_COUNT, Table
from stream_alp_connectors.files.errors import InvalidFileError
from stream_alp_connectors.files.mapping.names import normalize_name
from stream_alp_connectors.files.mapping.row_converter import EventChunks, RowConverter

# Each file, with the constant columns that its path defines.
Parts = Mapping[Path | IO[bytes], Mapping[str, object]]


def list_parts(directory: Path) -> Parts:
    """Return the data files in numeric order. A subdirectory `task=acme` defines a column."""
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    # part.2 comes before part.10.
    pad_digits = partial(re.compile(r"\d+").sub, lambda digits: digits[0].zfill(20))
    paths.sort(key=lambda path: [(pad_digits(name), name) for name in path.parts])
    return {
        directory / path: dict(_parse_partition(x) for x in path.parent.parts if "=" in x)
        for path in paths
        if not any(name.startswith((".", "_")) for name in path.parts)
    }


def _parse_partition(directory_name: str) -> tuple[str, object]:
    name, value = map(unquote, directory_name.split("=", 1))
    if re.fullmatch(r"0|-?[1-9][0-9]*", value):
        return name, int(value)
    return name, None if value == "__HIVE_DEFAULT_PARTITION__" else value


def read_parquet(parts: Parts, converter: RowConverter) -> EventChunks:
    """Read `parts` as one table. Raise MissingExtraError if PyArrow is not installed."""
    converter.columns.reject_unsupported("Parquet")
    converter.is_typed = True
    try:
        import pyarrow.parquet
    except ImportError:
        raise MissingExtraError("Parquet", "parquet") from None
    if not parts:
        raise InvalidFileError("this directory holds no Parquet file")
    try:
        metadata = list(map(pyarrow.parquet.read_metadata, parts))
        schemas = [part.schema.to_arrow_schema().names for part in metadata]
        extra = dict.fromkeys(x for x in chain(*schemas, *parts.values()) if x not in schemas[0])
        row_count = sum(part.num_rows for part in metadata)
        for events in converter.convert_tables([*schemas[0], *extra], _read_tables(parts)):
            yield events
            converter.on_progress(converter.row_count, row_count)
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InvalidFileError(f"this Parquet cannot be read: {cause}") from None


def _read_tables(parts: Parts) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    first_line = 1
    for part, constants in parts.items():
        file = ParquetFile(part, buffer_size=1 << 20, pre_buffer=False)
        for batch in file.iter_batches(CHUNK_ROW_COUNT):
            lines = range(first_line, first_line + len(batch))
            table, first_line = Table(partial(_read_column, constants), batch, lines), lines.stop
            if not constants and all(column.null_count for column in batch.columns):
                masks = (x.is_valid().to_numpy(zero_copy_only=False) for x in batch.columns)
                is_filled = reduce(operator.or_, masks)
                table.rows, table.lines = batch.filter(is_filled), list(compress(lines, is_filled))
            yield table


def _read_column(constants: Mapping[Any, object], batch: Any, name: str | None) -> list[Any]:
    from pyarrow import ArrowInvalid, types

    if name is None or not (indices := batch.schema.get_all_field_indices(name)):
        return [constants.get(name)] * len(batch)
    array = batch.column(indices[-1])
    if types.is_temporal(array.type):
        # Python's datetime cannot hold every time that Parquet can.
        array = array.cast("string")
    elif types.is_binary(array.type) or types.is_large_binary(array.type):
        # Impala and older versions of Hive and Spark write strings without their type.
        with suppress(ArrowInvalid):
            array = array.cast("large_string")
    # `maps_as_pydicts` makes a flat column ten times as slow.
    cells: list[Any] = array.to_pylist(maps_as_pydicts="lossy" if array.type.num_fields else None)
    if normalize_name(name) != "features":
        return cells
    return [{str(i): x for i, x in enumerate(v)} if isinstance(v, list) else v for v in cells]
