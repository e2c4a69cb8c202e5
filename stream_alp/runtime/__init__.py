"""The journal state, models, scoring and coordinator in one process."""
