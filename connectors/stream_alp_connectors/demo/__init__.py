"""A temporary service on the generated stream, labeled by a script or interactively."""
