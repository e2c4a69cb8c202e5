"""Reduces HTML to its visible text and the hosts of its links.

A text is HTML only if it has a comment, a closing tag, a reference to an ASCII letter, or a tag
that plain text would not have. Otherwise `<user>` and `a <b and c> d` are left as they are.
"""

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import (
    LETTER,
    is_ascii_letter,
    search_sorted,
)
from stream_alp.features._kernels.entities import (
    NO_CHARACTER,
    compute_key,
    peek_character,
    read_name,
    read_reference,
)
from stream_alp.features._kernels.normalization import append_expanded, get_character_class

# The properties of an element. A _DISTINCTIVE one shows that a text is HTML with no attribute.
_KNOWN, _DISTINCTIVE, _BLOCK, _RAW_TEXT = 1, 2, 4, 8
_ELEMENT_NAMES = {
    _KNOWN: "a abbr area base big cite code del ins input label link mark meta q s small sub sup",
    _KNOWN | _DISTINCTIVE: "b em font i img span strong u wbr",
    _KNOWN | _BLOCK: "address article aside body button caption center dd dt figure footer form"
    " head header iframe main nav option pre section select table textarea title",
    _KNOWN | _BLOCK | _DISTINCTIVE: "blockquote br div dl h1 h2 h3 h4 h5 h6 hr html li ol p tbody"
    " td th thead tr ul",
    _KNOWN | _RAW_TEXT: "script style",
}
_ELEMENT_KEYS, _ELEMENT_PROPERTIES = np.array(
    sorted(
        (compute_key(x), flags) for flags, names in _ELEMENT_NAMES.items() for x in names.split()
    )
).T.copy()
_LINK_KEY = compute_key("a")
_NO_TAG = -1


def _to_pattern(text: str) -> Codes:
    return np.array([*map(ord, text)], np.uint32)


_COMMENT_START, _COMMENT_END, _DOCTYPE = map(_to_pattern, ("<!--", "-->", "<!doctype"))
_CLOSING_TAG_START, _SCHEME_END = map(_to_pattern, ("</", "://"))
_HIDING_STYLES = tuple(map(_to_pattern, ("display:none", "visibility:hidden")))


@jit_inline
def _has_prefix(codes: Codes, table: Codes, index: int, pattern: Codes) -> bool:
    offset = 0
    while offset < len(pattern) and peek_character(codes, table, index + offset) == pattern[offset]:
        offset += 1
    return offset == len(pattern)


@jit_no_alloc
def _find_pattern(codes: Codes, table: Codes, index: int, pattern: Codes) -> int:
    """Return the first index of `pattern` from `index` on, or `len(codes)`."""
    while index < len(codes) and not _has_prefix(codes, table, index, pattern):
        index += 1
    return min(index, len(codes))


@jit_inline
def _get_properties(key: int) -> int:
    row = search_sorted(_ELEMENT_KEYS, key)
    return int(_ELEMENT_PROPERTIES[row]) if row >= 0 else 0


@jit_no_alloc
def _read_tag(codes: Codes, table: Codes, index: int) -> tuple[int, int, bool]:
    """Parse the tag whose "<" is at `index`, reading no further than the next "<".

    Return the hash of its name, its end or _NO_TAG, and whether it shows that the text is HTML.
    """
    marker = peek_character(codes, table, index + 1)
    is_closing, is_declaration = marker == ord("/"), marker == ord("!") or marker == ord("?")
    is_doctype = _has_prefix(codes, table, index, _DOCTYPE)
    index += 1 + (is_closing or is_declaration)
    if not (is_declaration or is_ascii_letter(peek_character(codes, table, index))):
        return 0, _NO_TAG, False
    key, index = read_name(codes, table, index)
    code = peek_character(codes, table, index)
    # A custom element or a namespace, as in `<o:p>`.
    while code in (ord("-"), ord(":")) and is_ascii_letter(peek_character(codes, table, index + 1)):
        key, index = 0, read_name(codes, table, index + 1)[1]
        code = peek_character(codes, table, index)
    # This rules out `<name@host>` and `<https://host>`.
    if not (is_declaration or code <= ord(" ") or code in (ord("/"), ord(">"))):
        return 0, _NO_TAG, False
    end, quote, previous = _NO_TAG, 0, 0
    has_value = has_word = False
    while code not in (ord("<"), NO_CHARACTER):
        # If a quote is never closed, the first ">" ends the tag.
        if code == ord(">") and (not quote or end == _NO_TAG):
            end = index + 1
        if code == ord(">") and not quote:
            break
        if code == quote or (not quote and previous == ord("=") and code in (ord('"'), ord("'"))):
            quote = 0 if quote else code
        has_value |= code == ord("=")
        has_word |= code > ord(" ") and code != ord("/")
        previous, index = code if code > ord(" ") else previous, index + 1
        code = peek_character(codes, table, index)
    properties = _get_properties(key)
    is_opening = properties & _KNOWN if has_value else properties & _DISTINCTIVE and not has_word
    is_html = is_doctype or bool(is_opening) or (is_closing and not has_word)
    return key, end, is_html and end != _NO_TAG


@jit_inline
def _is_html(codes: Codes, table: Codes) -> bool:
    has_comment_start = False
    for index in range(len(codes)):
        code = peek_character(codes, table, index)
        if code == ord("&") and is_ascii_letter(read_reference(codes, table, index)[0]):
            return True
        if code != ord("<"):
            continue
        if not has_comment_start and _has_prefix(codes, table, index, _COMMENT_START):
            has_comment_start = True
            if _find_pattern(codes, table, index + 2, _COMMENT_END) < len(codes):
                return True
        if _read_tag(codes, table, index)[2]:
            return True
    return False


@jit_inline
def _find_closing_tag(codes: Codes, table: Codes, index: int, key: int) -> int:
    """Return the index of the next closing tag whose name has the hash `key`, or `len(codes)`."""
    index = _find_pattern(codes, table, index, _CLOSING_TAG_START)
    while index < len(codes) and read_name(codes, table, index + 2)[0] != key:
        index = _find_pattern(codes, table, index + 2, _CLOSING_TAG_START)
    return index


@jit_inline
def _is_hidden(tag: Codes, table: Codes) -> bool:
    """Return whether `tag` has one of _HIDING_STYLES, ignoring spaces."""
    for style in _HIDING_STYLES:
        match_length = 0
        for index in range(len(tag)):
            code = peek_character(tag, table, index)
            if code > ord(" "):
                match_length = match_length + 1 if code == style[match_length] else 0
            if match_length == len(style):
                return True
    return False


@jit_inline
def _append_host(tag: Codes, table: Codes, codes: Codes, size: int) -> int:
    """Append the host in `tag` as one token, unless that splits a word. Return the new size."""
    index = _find_pattern(tag, table, 0, _SCHEME_END) + len(_SCHEME_END)
    if index >= len(tag) or (size and get_character_class(table, codes[size - 1]) == LETTER):
        return size
    # `tag` is a later part of `codes`, and ends in ">".
    while True:
        code = peek_character(tag, table, index)
        if get_character_class(table, tag[index]) == LETTER:
            codes[size], size = code, size + 1
        elif code not in (ord("."), ord("-")):
            codes[size] = ord("\n")
            return size + 1
        index += 1


@jit_inline
def _stays_escaped(code: int, is_html: bool) -> bool:
    """Plain text from web APIs has these escapes, and stored models know them as words.

    So that wrapping such a text in HTML keeps those words, only the common characters are decoded.
    """
    is_common = code in (ord("&"), ord('"'), ord("'"))
    return code in (ord("<"), ord(">")) or (is_common and not is_html)


@jit_no_alloc
def strip_markup(codes: Codes, table: Codes, keeps_hosts: bool) -> int:
    """Remove tags, comments and hidden content, decode references, and return the new length."""
    is_html = _is_html(codes, table)
    # A failed search for an end is not repeated, which keeps the time linear.
    has_comment_end = has_raw_text_end = True
    size = index = 0
    while index < len(codes):
        code = peek_character(codes, table, index)
        if code == ord("&"):
            character, end = read_reference(codes, table, index)
            if character != NO_CHARACTER and not _stays_escaped(character, is_html):
                size, index = append_expanded(table, np.uint32(character), codes, size), end
                continue
        elif code == ord("<") and is_html:
            if has_comment_end and _has_prefix(codes, table, index, _COMMENT_START):
                end = _find_pattern(codes, table, index + 2, _COMMENT_END)
                has_comment_end = end < len(codes)
                if has_comment_end:
                    index = end + len(_COMMENT_END)
                    continue
            key, end, _ = _read_tag(codes, table, index)
            if end != _NO_TAG:
                tag, properties, index = codes[index:end], _get_properties(key), end
                is_opening = peek_character(tag, table, 1) != ord("/")
                if is_opening and properties & _RAW_TEXT and has_raw_text_end:
                    end = _find_closing_tag(codes, table, index, key)
                    has_raw_text_end = end < len(codes)
                    index = end if has_raw_text_end else index
                elif _is_hidden(tag, table):
                    # Only the text of an element with no children, so that no stack is needed.
                    end = _find_pattern(codes, table, index, _CLOSING_TAG_START[:1])
                    is_closed = _has_prefix(codes, table, end, _CLOSING_TAG_START)
                    index = (
                        end if is_closed and read_name(codes, table, end + 2)[0] == key else index
                    )
                elif properties & _BLOCK:
                    codes[size], size = ord("\n"), size + 1
                elif key == _LINK_KEY and keeps_hosts:
                    size = _append_host(tag, table, codes, size)
                continue
        codes[size], size, index = codes[index], size + 1, index + 1
    return size
