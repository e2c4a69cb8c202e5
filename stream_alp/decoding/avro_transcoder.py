"""Converts batches of Avro records to JSON that has only the fields on a few paths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_alp.decoding._kernels import avro_reader as reader
from stream_alp.decoding.base import Transcode
from stream_alp.decoding.format_detection import FRAME_HEADER_BYTES
from stream_alp.decoding.projection import Path
from stream_alp.messages.records import encode

# Named types are expanded at each use, so a short schema can have an exponential program.
_MAX_INSTRUCTIONS = 100_000
_MAX_FIXED_BYTES = 2**31
# The paths that select all of a value. No paths select none of it, and it is skipped.
_WHOLE: Sequence[Path] = [()]
# The instruction that converts each type, and the one that skips it.
_PRIMITIVES = {
    "boolean": ((reader.BOOLEAN, 0), (reader.SKIP_FIXED, 1)),
    "int": ((reader.LONG, 0), (reader.SKIP_LONG, 0)),
    "long": ((reader.LONG, 0), (reader.SKIP_LONG, 0)),
    "float": ((reader.FLOAT, 4), (reader.SKIP_FIXED, 4)),
    "double": ((reader.FLOAT, 8), (reader.SKIP_FIXED, 8)),
    "string": ((reader.STRING, 0), (reader.SKIP_STRING, 0)),
    "bytes": ((reader.DECLINE, 0), (reader.SKIP_STRING, 0)),
}


def create_transcoder(
    schema: Any, named_schemas: Mapping[str, Any], paths: Sequence[Path]
) -> Transcode | None:
    """Return a converter of framed records, or None if `schema` is too large.

    `schema` is in fastavro's parsed form. The converter declines a record that is corrupt, that
    uses a type recursively, that has bytes or a decimal on one of `paths`, or that is a bare float.
    """
    compiler = _Compiler(named_schemas)
    try:
        compiler.add_type(schema, paths, ())
    # fastavro does not check every attribute of a schema.
    except (RecursionError, OverflowError, KeyError, TypeError, ValueError):
        return None
    compiler.add_instruction(reader.FINISH)
    program = np.array(compiler.instructions, np.int64)
    literals = np.frombuffer(bytes(compiler.literals), np.uint8)
    return lambda records: reader.run_program(program, literals, records, FRAME_HEADER_BYTES)


class _Compiler:
    """Appends instructions. Each first writes the literals that were added since the last one."""

    def __init__(self, named_schemas: Mapping[str, Any]) -> None:
        self.instructions: list[list[int]] = []
        self.literals = bytearray()
        self._named_schemas = named_schemas
        self._type_count = 0

    def add_instruction(self, opcode: int, operand: int = 0) -> int:
        """Return the index of the new instruction."""
        start = self.instructions[-1][3] if self.instructions else 0
        self.instructions.append([opcode, operand, start, len(self.literals)])
        return len(self.instructions) - 1

    def add_type(self, schema: Any, paths: Sequence[Path], ancestors: tuple[str, ...]) -> None:
        """`ancestors` names the records that contain `schema`."""
        self._type_count += 1
        if max(self._type_count, len(self.instructions)) > _MAX_INSTRUCTIONS:
            raise OverflowError
        if isinstance(schema, list):
            return self._add_union(schema, paths, ancestors)
        kind = schema if isinstance(schema, str) else schema["type"]
        if kind == "null":
            self._add_literal(b"null", paths)
        elif kind in ("float", "double") and not ancestors:
            self.add_instruction(reader.DECLINE)
        elif kind in _PRIMITIVES:
            self.add_instruction(*_PRIMITIVES[kind][not paths])
        elif isinstance(schema, str):
            self.add_type(self._named_schemas[kind], paths, ancestors)
        elif kind in ("array", "map"):
            self._add_collection(schema, _WHOLE if paths else (), ancestors)
        elif kind == "enum" and paths:
            self._add_union([{"type": "symbol", "name": x} for x in schema["symbols"]], paths, ())
        elif kind == "symbol":
            self.literals += encode(schema["name"])
        elif kind == "enum":
            self.add_instruction(reader.SKIP_LONG)
        elif kind == "fixed" and not paths and 0 <= schema["size"] < _MAX_FIXED_BYTES:
            self.add_instruction(reader.SKIP_FIXED, schema["size"])
        elif kind == "record" and schema["name"] not in ancestors:
            self._add_record(schema["fields"], paths, (*ancestors, schema["name"]))
        else:
            self.add_instruction(reader.DECLINE)
        return None

    def _add_literal(self, literal: bytes, paths: Sequence[Path]) -> None:
        if paths:
            self.literals += literal

    def _link_to_next(self, index: int) -> None:
        self.instructions[index][1] = len(self.instructions)

    def _add_record(self, fields: Any, paths: Sequence[Path], ancestors: tuple[str, ...]) -> None:
        paths_by_name: dict[str, list[Path]] = {}
        for path in filter(None, paths):
            paths_by_name.setdefault(path[0], []).append(path[1:])
        self._add_literal(b"{", paths)
        separator, is_whole = b"", () in paths
        for field in fields:
            if field_paths := _WHOLE if is_whole else paths_by_name.get(field["name"], ()):
                self.literals += b"%b%b:" % (separator, encode(field["name"]))
                separator = b","
            self.add_type(field["type"], field_paths, ancestors)
        self._add_literal(b"}", paths)

    def _add_union(self, branches: Any, paths: Sequence[Path], ancestors: tuple[str, ...]) -> None:
        self.add_instruction(reader.BRANCH, len(branches))
        entries, exits = [self.add_instruction(reader.JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            self._link_to_next(entry)
            self.add_type(branch, paths, ancestors)
            exits.append(self.add_instruction(reader.JUMP))
        for index in exits:
            self._link_to_next(index)

    def _add_collection(
        self, schema: Any, paths: Sequence[Path], ancestors: tuple[str, ...]
    ) -> None:
        is_map = schema["type"] == "map"
        self._add_literal(b"{" if is_map else b"[", paths)
        # This writes the pending literals, which must stay outside the loop.
        self._link_to_next(self.add_instruction(reader.JUMP))
        loop = self.add_instruction(reader.NEXT_ITEM)
        if is_map:
            self.add_type("string", paths, ancestors)
            self._add_literal(b":", paths)
        self.add_type(schema["values" if is_map else "items"], paths, ancestors)
        self._add_literal(b",", paths)
        self.add_instruction(reader.JUMP, loop)
        self._link_to_next(loop)
        if paths:
            self.add_instruction(reader.CLOSE, ord("}" if is_map else "]"))
