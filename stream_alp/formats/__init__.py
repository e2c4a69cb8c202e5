"""Snapshots and exported models, as bytes. The journal's format is in `stream_alp.journal`."""
