"""The subcommands of `stream-alp`."""
