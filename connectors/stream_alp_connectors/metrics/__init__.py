"""Prometheus metrics and health checks."""

from stream_alp_connectors.metrics.server import create_registry, serve_metrics

__all__ = ["create_registry", "serve_metrics"]
