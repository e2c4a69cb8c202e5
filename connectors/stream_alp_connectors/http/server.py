"""Socket and Uvicorn setup."""

import socket

import uvicorn
from starlette.types import ASGIApp

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp_connectors.http.auth import Authenticator, is_loopback
from stream_alp_connectors.http.scoring.config import ServeConfig


def open_listener(host: str, port: int, authenticator: Authenticator) -> socket.socket:
    """Listen on `port`, or on a free one for 0. A non-loopback `host` requires tokens."""
    if not is_loopback(host) and not authenticator.uses_tokens:
        raise InvalidSettingsError(f"listening on {host!r} needs --tokens")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise StreamAlpError(
            f"cannot listen on {host}:{port}: {error.strerror}; --port 0 picks a free port"
        ) from None
    # Connections inherit this. Without it, a response body lags its headers by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    """Return the HTTP URL of `listener`."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server whose `run([listener])` ends on a signal, or once `should_exit` is set."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=ServeConfig.idle_timeout_seconds,
        timeout_graceful_shutdown=ServeConfig.shutdown_timeout_seconds,
    )
    return uvicorn.Server(config)
