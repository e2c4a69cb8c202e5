"""Converts the files of a model2vec model to a `StaticTable`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stream_alp.errors import InvalidSettingsError
from stream_alp.features.static_table import StaticTable
from stream_alp.features.table_builder import Piece, build_table

# model2vec's name, and that of sentence-transformers.
_MATRIX_NAMES = ("embeddings", "embedding.weight")
_METASPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_RESERVED_TOKEN = re.compile(r"<0x[0-9A-F]{2}>|\[unused\d+]")
# A byte-level vocabulary writes these bytes as themselves, and the others from U+0100 on.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_ESCAPED_BYTES = dict(enumerate(sorted({*range(0x100)} - {*_PRINTABLE_BYTES}), 0x100))


def convert_model(weights_file: Path, tokenizer_file: Path) -> StaticTable:
    """Return the model's table. Raise `InvalidSettingsError` if the files are not such a model."""
    from safetensors.numpy import load_file

    try:
        tensors = load_file(weights_file)
        vectors = next((tensors[name] for name in _MATRIX_NAMES if name in tensors), None)
        if vectors is None or vectors.ndim != 2:
            raise ValueError(f"it has no matrix named {_MATRIX_NAMES[0]!r}")
        mapping, weights = tensors.get("mapping", range(len(vectors))), tensors.get("weights")
        pieces = [
            Piece(text, is_continuation, int(mapping[i]), 1 if weights is None else weights[i])
            for text, is_continuation, i in _iter_pieces(json.loads(tokenizer_file.read_bytes()))
        ]
        return build_table(pieces, vectors, *_probe_tokenizer(tokenizer_file))
    except Exception as error:  # The libraries' errors have no narrower base class.
        cause = str(error).partition("\n")[0]
        if isinstance(error, IndexError):
            cause = "its tokenizer has more tokens than its tensors have rows"
        raise InvalidSettingsError(
            f"{weights_file.parent} is not a usable model2vec model: {cause}"
        ) from None


def _probe_tokenizer(tokenizer_file: Path) -> tuple[bool, bool]:
    """Return whether the tokenizer strips accents, and whether it isolates punctuation marks."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_file).compile()

    def is_equivalent(first: str, second: str) -> bool:
        return list(tokenizer.encode(first).ids) == list(tokenizer.encode(second).ids)

    return is_equivalent("\xe0 \xe9", "a e"), is_equivalent("a,a", "a , a")


def _iter_pieces(tokenizer: dict[str, Any]) -> Iterator[tuple[str, bool, int]]:
    """Yield each ordinary token's text, whether it continues a word, and its id."""
    model, added_tokens = tokenizer["model"], tokenizer.get("added_tokens") or []
    vocabulary = model["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {token: index for index, (token, _) in enumerate(vocabulary)}
    excluded = {token["id"] for token in added_tokens if token["special"]}
    excluded |= {model.get("unk_id"), vocabulary.get(model.get("unk_token"))}
    is_byte_level = '"ByteLevel"' in json.dumps(tokenizer.get("pre_tokenizer"))
    tokens = {
        index: _decode_bytes(token) if is_byte_level else token.replace(_METASPACE, " ")
        for token, index in sorted(vocabulary.items(), key=lambda item: item[1])
        if index not in excluded and not _RESERVED_TOKEN.fullmatch(token)
    }
    prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix") or ""
    marks_initials = not prefix and any(len(x) > 1 and x[0] == " " for x in tokens.values())
    for index, token in tokens.items():
        if prefix:
            is_continuation = token.startswith(prefix) and token != prefix
            yield token.removeprefix(prefix) if is_continuation else token, is_continuation, index
        elif marks_initials:
            yield token.removeprefix(" "), not token.startswith(" "), index
        else:
            yield token.removesuffix(suffix), False, index
            if model.get("type") != "WordLevel":
                yield token.removesuffix(suffix), True, index
    for token in added_tokens:
        if token["id"] not in excluded and token["id"] not in tokens:
            yield token["content"].strip(), False, token["id"]


def _decode_bytes(token: str) -> str:
    """Return the text of a byte-level token, or "" if it is part of a character."""
    try:
        return token.translate(_ESCAPED_BYTES).encode("latin-1").decode()
    except UnicodeError:
        return ""
