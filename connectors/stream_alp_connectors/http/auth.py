"""Authentication by token, and protection against cross-site requests."""

import ipaddress
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp.limits import MAX_NAME_CHARACTERS

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_INVALID_NAME = f"a teacher's name must have 1 to {MAX_NAME_CHARACTERS} characters"


class HttpError(StreamAlpError):
    """A rejected request. `reason` is a short code, and `indices` the invalid list items."""

    def __init__(
        self, status: int, message: str, reason: str | None = None, indices: Sequence[int] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.indices = indices


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an address, is this machine only."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_tokens(path: Path) -> dict[str, str]:
    """Read a TOML file of `teacher = "token"` lines. An InvalidSettingsError quotes no token."""
    return _validate_tokens(path, _read_toml(path))


def read_tokens_with_owners(path: Path) -> tuple[dict[str, str], list[str]]:
    """As `read_tokens`, but the file may have an `[owners]` table. Also return those tokens."""
    entries = _read_toml(path)
    owners = entries.pop("owners") if isinstance(entries.get("owners"), dict) else {}
    if entries.keys() & owners.keys():
        raise InvalidSettingsError(f"{path} has one name both above and under [owners]")
    return _validate_tokens(path, entries | owners), list(owners.values())


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidSettingsError(f'{path} must hold lines like ana = "TOKEN": {error}') from None


def _validate_tokens(path: Path, tokens: dict[str, Any]) -> dict[str, str]:
    for entry_number, (teacher, token) in enumerate(tokens.items(), 1):
        if not (_is_valid_name(teacher) and isinstance(token, str) and _TOKEN.fullmatch(token)):
            raise InvalidSettingsError(
                f"{path}: entry {entry_number} needs a name (in quotes if it has a dot) and a "
                "token of 16 or more letters, digits or ._~+/=-"
            )
    if not tokens or len(set(tokens.values())) < len(tokens):
        raise InvalidSettingsError(f"{path} must give each teacher a distinct token")
    return tokens


class Authenticator:
    """Identifies the teacher from `tokens` (by name), or as `teacher`, or as the client claims.

    Only `owner_tokens` give the owner role. If there are `tokens`, they must be among those.
    """

    def __init__(
        self,
        tokens: Mapping[str, str] | None = None,
        teacher: str | None = None,
        owner_tokens: Collection[str] = (),
    ) -> None:
        if tokens and teacher is not None:
            raise InvalidSettingsError("--teacher and --tokens are mutually exclusive")
        if teacher is not None and not _is_valid_name(teacher):
            raise InvalidSettingsError(_INVALID_NAME)
        # The time of a lookup by digest does not reveal a partly correct token.
        self._teachers_by_digest = {_hash_token(x): name for name, x in (tokens or {}).items()}
        self._owner_digests = frozenset(map(_hash_token, owner_tokens))
        self._teacher = teacher
        self.uses_tokens = bool(tokens)

    def authenticate(self, headers: Mapping[str, str]) -> str | None:
        """Return the teacher, or None if clients name themselves. Raises HttpError 401 or 403."""
        self._validate_origin(headers)
        if not self.uses_tokens:
            return self._teacher
        if (teacher := self._teachers_by_digest.get(_hash_bearer_token(headers))) is None:
            raise HttpError(401, "a valid token is required, as `Authorization: Bearer TOKEN`")
        return teacher

    def resolve_teacher(
        self, headers: Mapping[str, str], claimed_name: str, reserved_names: Collection[str] = ()
    ) -> str:
        """Like `authenticate`, but fall back to `claimed_name`, which must be valid.

        Only an owner may claim one of `reserved_names`.
        """
        if (teacher := self.authenticate(headers)) is not None:
            return teacher
        if not _is_valid_name(teacher := claimed_name.strip()):
            raise HttpError(401, _INVALID_NAME, "name")
        if teacher in reserved_names and not self.is_owner(headers):
            message = f"labels by {teacher} override all others, so that name needs a token"
            raise HttpError(401, message, "name")
        return teacher

    def is_owner(self, headers: Mapping[str, str]) -> bool:
        return _hash_bearer_token(headers) in self._owner_digests

    def require_owner(self, headers: Mapping[str, str]) -> None:
        """Like `authenticate`, but raise HttpError 403 for anyone except an owner."""
        self.authenticate(headers)
        if not self.is_owner(headers):
            raise HttpError(403, "this needs an owner's token", "owner")

    def _validate_origin(self, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "")
        # Blocks DNS rebinding. With tokens, a rebound origin would have none.
        if not self.uses_tokens and not _is_loopback_header(host):
            raise HttpError(403, "without tokens, the host must be localhost")
        # Browsers send Sec-Fetch-Site only to localhost and over HTTPS.
        if site := headers.get("sec-fetch-site"):
            is_cross_origin = site not in ("same-origin", "none")
        else:
            is_cross_origin = headers.get("origin", f"//{host}").partition("//")[2] != host
        if is_cross_origin:
            raise HttpError(403, "cross-origin requests are not allowed")


# Parsing an address would take a tenth of a prediction request's time.
@lru_cache(maxsize=16)
def _is_loopback_header(host: str) -> bool:
    parts = _HOST.fullmatch(host)
    return parts is not None and is_loopback(parts["ipv6"] or parts["name"])


def _is_valid_name(name: str) -> bool:
    return 0 < len(name.strip()) <= len(name) <= MAX_NAME_CHARACTERS


def _hash_bearer_token(headers: Mapping[str, str]) -> bytes:
    return _hash_token(headers.get("authorization", "").removeprefix("Bearer "))


def _hash_token(token: str) -> bytes:
    return sha256(token.encode()).digest()
