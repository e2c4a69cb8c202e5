"""Decoding and validation of records."""
