"""The address options of the commands that serve HTTP."""

from collections.abc import Callable
from typing import Any

import click


def listener_options(default_port: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that adds --host and --port."""
    host_option = click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        help="Other than loopback, needs --tokens.",
    )
    port_option = click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=default_port,
        show_default=True,
        help="0 selects a free port.",
    )
    return lambda command: host_option(port_option(command))
