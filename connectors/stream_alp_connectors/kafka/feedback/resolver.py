"""Runs the searches for feedback on a thread of its own, one read for each lane in turn."""

import logging
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from math import inf

from stream_alp.coordinator.feedback import create_foreign_error
from stream_alp.errors import BadRecord, TransientError
from stream_alp.messages.event_refs import Storage
from stream_alp_connectors.kafka.adapters.base import (
    Client,
    FatalKafkaError,
    TransientKafkaError,
)
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.feedback.event_finder import (
    OFFSETS_PER_SEARCH,
    EventFinder,
    Search,
)
from stream_alp_connectors.kafka.feedback.lookup import Lookup
from stream_alp_connectors.worker.context import WorkerContext

log = logging.getLogger(__name__)

IDLE_INTERVAL_SECONDS = 0.05
STANDBY_INTERVAL_SECONDS = 0.5
# Connections are closed after this long without a lookup.
IDLE_TIMEOUT_SECONDS = 60.0
WARNING_INTERVAL_SECONDS = 60.0


@dataclass(eq=False)
class _Job:
    """The lookups that one search serves. None can join once `search` has started."""

    key: Hashable
    lookups: list[Lookup] = field(default_factory=list)
    search: Search | None = None
    retry_time: float = -inf


class FeedbackResolver:
    """`submit` is for the coordinator's thread. A failed search is retried without limit."""

    def __init__(self, client: Client, kafka_config: KafkaConfig, context: WorkerContext) -> None:
        self._context = context
        self._create_finder = partial(EventFinder, client, kafka_config, context)
        self._finder: EventFinder | None = None
        self._submitted: deque[Lookup] = deque()
        self._lanes: dict[int, deque[tuple[Lookup, _Job]]] = {}
        self._unstarted_jobs: dict[Hashable, _Job] = {}
        # The search by id that is using the indices.
        self._id_job: _Job | None = None
        self._warning_time = -inf

    def submit(self, lookup: Lookup) -> None:
        """Finish `lookup` later, unless the caller finishes it first to cancel it."""
        self._submitted.append(lookup)

    def run(self) -> None:
        """Run until the worker stops."""
        context, active_time = self._context, -inf
        try:
            while not context.stop.is_set():
                if self._run_round():
                    active_time = context.clock.monotonic()
                else:
                    self._release_resources(context.clock.monotonic() - active_time)
                    is_needed = context.health.is_coordinator
                    context.stop.wait(
                        IDLE_INTERVAL_SECONDS if is_needed else STANDBY_INTERVAL_SECONDS
                    )
        finally:
            if self._finder is not None:
                self._finder.close()

    def _release_resources(self, idle_seconds: float) -> None:
        if (finder := self._finder) is None:
            return
        if not (self._lanes or self._context.health.is_coordinator):
            finder.close()
            self._finder = self._id_job = None
        elif idle_seconds > IDLE_TIMEOUT_SECONDS:
            finder.close()
        else:
            finder.pause()

    def _run_round(self) -> bool:
        """Advance the first job of each lane. Return whether any was due."""
        while self._submitted:
            self._enqueue(self._submitted.popleft())
        has_run = False
        for lane, queue in list(self._lanes.items()):
            while queue and queue[0][0].is_done:
                job = queue.popleft()[1]
                if self._unstarted_jobs.get(job.key) is job and job.lookups[-1].is_done:
                    del self._unstarted_jobs[job.key]
            if not queue:
                del self._lanes[lane]
            elif queue[0][1].retry_time <= self._context.clock.monotonic():
                has_run = not self._context.stop.is_set()
                if has_run:
                    self._advance(queue[0][1])
        return has_run

    def _enqueue(self, lookup: Lookup) -> None:
        key: Hashable = None  # Lookups by id share one search.
        if (ref := lookup.ref) is not None and ref.storage is Storage.TOPIC:
            partition, offset = ref.split_location()
            key = ref.storage, partition, offset // OFFSETS_PER_SEARCH
        elif ref is not None:
            if not ref.has_scope(lookup.state.original_service):
                lookup.finish(create_foreign_error())
                return
            key = ref.storage, ref.time_ms, ref.split_location()[0]
        job = self._unstarted_jobs.setdefault(key, _Job(key))
        job.lookups.append(lookup)
        self._lanes.setdefault(lookup.lane, deque()).append((lookup, job))

    def _advance(self, job: _Job) -> None:
        finder = self._finder = self._finder or self._create_finder()
        if job.key is None:
            if not (self._id_job and self._id_job.search):
                self._id_job = job
            job = self._id_job
        try:
            if job.search is None:
                if self._unstarted_jobs.get(job.key) is job:
                    del self._unstarted_jobs[job.key]
                job.search = _start_search(finder, [x for x in job.lookups if not x.is_done])
            next(job.search)
        except StopIteration:
            job.search = None
        except FatalKafkaError as error:
            finder.close()
            job.search = None
            for lookup in job.lookups:
                if not lookup.is_done:
                    lookup.finish(BadRecord("unreadable_event", str(error)))
        except TransientError as error:
            if isinstance(error, TransientKafkaError):
                finder.close()
            now = self._context.clock.monotonic()
            job.search, job.retry_time = None, now + self._context.config.retry_interval_seconds
            if now > self._warning_time + WARNING_INTERVAL_SECONDS:
                self._warning_time = now
                log.warning("feedback is waiting for its event: %s; retrying", error)


def _start_search(finder: EventFinder, lookups: list[Lookup]) -> Search:
    pairs = [(lookup, lookup.ref) for lookup in lookups if lookup.ref is not None]
    if not pairs:
        return finder.find_by_id(lookups) if lookups else iter(())
    if pairs[0][1].storage is Storage.TOPIC:
        return finder.find_in_topic(pairs)
    return finder.find_in_block(pairs)
