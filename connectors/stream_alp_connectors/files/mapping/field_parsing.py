"""Parses ids, tasks, texts, labels, categories and objects. An invalid cell raises BadRecord."""

import ast
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stream_alp.errors import BadRecord
from stream_alp.messages.records import Label
from stream_alp_connectors.files.mapping.number_parsing import is_missing

_BOOLEANS = {"true": True, "false": False}


def are_strings(cells: Sequence[Any]) -> bool:
    """Return whether every cell is a non-empty, well-formed string, which needs no parsing."""
    try:
        "".join(cells).encode()
    except (TypeError, UnicodeEncodeError):
        return False
    return all(cells)


def parse_string(role: str, cell: object) -> str:
    """Return `cell` as a string. Raise `BadRecord`, naming `role`, if it cannot be one."""
    if isinstance(cell, str):
        # JSON may hold a lone surrogate, which cannot be encoded as UTF-8.
        return cell if cell.isascii() else cell.encode(errors="replace").decode()
    if isinstance(cell, list | dict):
        raise BadRecord("bad_field", f"the {role} must be a string, not a {type(cell).__name__}")
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
        if role not in ("id", "task"):
            raise BadRecord("bad_encoding", f"the {role} is not UTF-8")
        return cell.hex()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def parse_text(cell: object) -> str | None:
    """Return `cell` as text, or None if it is missing."""
    return None if cell is None or cell != cell else parse_string("text", cell)


def join_texts(*parts: str | None) -> str | None:
    """Return the non-empty `parts` on separate lines, or None if all are missing."""
    return None if parts.count(None) == len(parts) else "\n".join(filter(None, parts))


def parse_category(cell: object) -> object:
    """Return `cell` as a feature value: a boolean if it spells one, and None if it is empty."""
    return _BOOLEANS.get(cell.lower(), cell or None) if isinstance(cell, str) else cell


def parse_label(cell: object) -> Label | None:
    """Return the label in `cell`, or None. Raise `BadRecord` if it is not one label."""
    if isinstance(cell, list):
        if len(cell) > 1:
            raise BadRecord("bad_label", f"an event may have one label, not {cell!r:.80}")
        cell = cell[0] if cell else None
    if cell is None or cell == "" or cell != cell:
        return None
    if isinstance(cell, float):
        if not cell.is_integer():
            raise BadRecord("bad_label", f"a label must name a class, and {cell} is a fraction")
        return int(cell)
    return cell if isinstance(cell, int) else parse_string("label", cell)


def parse_object(role: str, cell: object) -> dict[Any, Any]:
    """Accept a dict, a JSON object, or the Python literal that pandas writes."""
    if isinstance(cell, str):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                cell = parse(cell)
                break
    if not isinstance(cell, dict):
        raise BadRecord(f"bad_{role}", f"{role} must be a JSON object of names and values")
    return cell


def parse_votes(cell: object) -> dict[str, Label] | None:
    """Return the label of each teacher in `cell`, or None if it is missing."""
    if is_missing(cell):
        return None
    votes = ((name, parse_label(x)) for name, x in parse_object("teachers", cell).items())
    return {parse_string("teacher", name): label for name, label in votes if label is not None}
