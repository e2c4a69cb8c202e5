"""Simulates a service on labeled events."""

from stream_alp.replay.replay import Plan, Replay, ReplayBatch

__all__ = ["Plan", "Replay", "ReplayBatch"]
