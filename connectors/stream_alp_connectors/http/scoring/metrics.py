"""The series that describe the API, beside those that every worker exports."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import INF, floatToGoString

from stream_alp_connectors.http.scoring.writer import ServiceWriter
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.event_buffer import EventBuffer
from stream_alp_connectors.worker.metrics import PREFIX

LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, INF)
_PREFIX = f"{PREFIX}http_"
# Their series start at zero, so that a rate includes the first occurrence.
_COMMON_STATUSES = (200, 413, 422, 503)


@dataclass
class EndpointMetrics:
    """One thread records. The client library's locks would cost more than decoding an event."""

    queue: Sized
    status_counts: dict[int, int] = field(
        default_factory=lambda: dict.fromkeys(_COMMON_STATUSES, 0)
    )
    bucket_counts: list[int] = field(default_factory=lambda: [0] * len(LATENCY_BUCKETS))
    total_seconds: float = 0.0

    def record_request(self, status: int, seconds: float) -> None:
        self.status_counts[status] = self.status_counts.get(status, 0) + 1
        self.bucket_counts[bisect_left(LATENCY_BUCKETS, seconds)] += 1
        self.total_seconds += seconds


@dataclass(eq=False)
class HttpCollector(Collector):
    """The `stream_alp_http_*` series. `endpoints` is keyed by path."""

    endpoints: Mapping[str, EndpointMetrics]
    event_buffer: EventBuffer
    writer: ServiceWriter
    context: WorkerContext

    def collect(self) -> Iterator[Metric]:
        is_ready, is_degraded = self.context.health.is_ready, bool(self.writer.get_problem())
        yield GaugeMetricFamily(f"{_PREFIX}ready", "1 once it has a model.", is_ready)
        yield GaugeMetricFamily(f"{_PREFIX}degraded", "1 while writes fail.", is_degraded)
        yield CounterMetricFamily(
            f"{_PREFIX}dropped_events",
            "Predicted events that were never stored, so that feedback cannot find them.",
            self.event_buffer.dropped_event_count,
        )
        queued = GaugeMetricFamily(
            f"{_PREFIX}queued_requests", "Requests that wait for a batch.", labels=["path"]
        )
        requests = CounterMetricFamily(
            f"{_PREFIX}requests", "Answered requests.", labels=["path", "status"]
        )
        latency = HistogramMetricFamily(
            f"{_PREFIX}request_seconds", "Time from headers to response.", labels=["path"]
        )
        bounds = list(map(floatToGoString, LATENCY_BUCKETS))
        for path, endpoint in self.endpoints.items():
            queued.add_metric([path], len(endpoint.queue))
            for status, count in dict(endpoint.status_counts).items():
                requests.add_metric([path, str(status)], count)
            buckets = list(zip(bounds, accumulate(endpoint.bucket_counts), strict=True))
            latency.add_metric([path], buckets, endpoint.total_seconds)
        yield from (queued, requests, latency)
