"""HTTP servers. Only `server` and the `routes` modules need the `web` extra."""
