"""Reads schemas through Confluent's registry API."""

import ssl
import weakref
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
import msgspec
from msgspec import Struct, field

from stream_alp_connectors.serialization.config import RegistryOptions, RegistryUnavailableError

_SCHEMA_NOT_FOUND = 40403
_HINTS_BY_STATUS = {
    401: "--schema-registry-auth",
    403: "--schema-registry-auth",
    404: "--schema-registry-url",
}


class _Reference(Struct):
    name: str
    subject: str
    version: int


class _Response(Struct):
    schema: str | None = None
    schema_type: str | None = field(name="schemaType", default=None)
    references: list[_Reference] | None = None
    error_code: int | None = None


class Schema(NamedTuple):
    """A schema whose `format` is `avro`, `protobuf` or `json`."""

    format: str
    text: str
    # The text of each direct or indirect reference by name, after those that it depends on.
    references: dict[str, str]


class RegistryClient:
    """Read-only. The constructor and all methods raise RegistryUnavailableError."""

    def __init__(self, url: str, options: RegistryOptions) -> None:
        self._url = url
        settings: dict[str, Any] = {"base_url": url, "timeout": options.timeout_seconds}
        try:
            if options.auth is not None:
                settings["auth"] = tuple(options.auth.split(":", 1))
            if options.ca is not None:
                settings["verify"] = ssl.create_default_context(cafile=options.ca)
            self._http = httpx2.Client(**settings)
        except (httpx2.InvalidURL, OSError) as error:
            raise RegistryUnavailableError(f"cannot use the registry {url}: {error}") from None
        weakref.finalize(self, self._http.close)

    def fetch_schema(self, schema_id: int) -> Schema | None:
        """Return None if the registry denies having `schema_id`."""
        response = self._fetch_response(f"schemas/ids/{schema_id}", is_optional=True)
        if response.schema is None:
            return None
        references: dict[str, str] = {}
        self._fetch_references(response, references, set())
        return Schema((response.schema_type or "avro").lower(), response.schema, references)

    def is_empty(self) -> bool:
        """Return whether it lists no subject, as one does that has lost its storage."""
        return self._send_request("subjects?deleted=true").content.strip() == b"[]"

    def _fetch_references(self, parent: _Response, texts: dict[str, str], seen: set[str]) -> None:
        for reference in parent.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                response = self._fetch_response(f"{path}?deleted=true")
                self._fetch_references(response, texts, seen)
                texts[reference.name] = response.schema or ""

    def _fetch_response(self, path: str, is_optional: bool = False) -> _Response:
        reply = self._send_request(path)
        try:
            response = msgspec.json.decode(reply.content, type=_Response)
        except (msgspec.DecodeError, UnicodeDecodeError):
            response = _Response()
        # A wrong URL or a proxy also answers 404, but without this code.
        is_unknown = is_optional and response.error_code == _SCHEMA_NOT_FOUND
        if is_unknown or (reply.is_success and response.schema is not None):
            return response
        hint = _HINTS_BY_STATUS.get(reply.status_code)
        raise RegistryUnavailableError(
            f"the schema registry answered {reply.url} with status {reply.status_code} and no "
            f"schema{f'; check {hint}' if hint else ''}"
        )

    def _send_request(self, path: str) -> httpx2.Response:
        try:
            return self._http.get(path)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            message = f"cannot reach the schema registry {self._url}: {error}"
            raise RegistryUnavailableError(message) from None
