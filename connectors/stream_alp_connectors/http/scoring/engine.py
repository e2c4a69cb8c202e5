"""Predicts batches of requests, and keeps the model at the journal's end."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, groupby, pairwise
from operator import attrgetter
from threading import Lock

from stream_alp.decoding.base import Headers, Records
from stream_alp.decoding.mapped_decoder import load_mapping_kernels
from stream_alp.decoding.validation import ErrorsByIndex
from stream_alp.errors import BadRecord
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import Prediction, encode
from stream_alp.scoring import ScoredBatch
from stream_alp.scoring.explainer import Explainer
from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.batcher import ApiRequest, Results
from stream_alp_connectors.http.scoring.bodies import convert_errors
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.event_buffer import EventBuffer
from stream_alp_connectors.worker.event_decoder import EventDecoder
from stream_alp_connectors.worker.follower import JournalFollower
from stream_alp_connectors.worker.passthrough import build_fields
from stream_alp_connectors.worker.pipeline import WorkerPipeline

# No field mapping can copy these into an event or a prediction.
_CREDENTIAL_HEADERS = frozenset({"authorization", "proxy-authorization", "cookie"})


class ScoringEngine:
    """A worker's pipeline for several threads. `lock` guards the replica of `follower`.

    Nothing waits for a broker or a database lock while it holds `lock`, so predictions never do.
    """

    def __init__(
        self,
        follower: JournalFollower,
        lock: Lock,
        event_buffer: EventBuffer,
        config: ServeConfig,
        context: WorkerContext,
    ) -> None:
        self._follower = follower
        self._state = follower.replica.state
        self._lock = lock
        self._event_buffer = event_buffer
        self._config = config
        self._context = context
        self._pipeline = WorkerPipeline(follower.replica, context)
        self._decoder = EventDecoder(context.config.registry_options)
        self._explainer = Explainer(self._state, follower.replica.models)
        self._unproposed: list[ScoredBatch] = []
        self._is_lock_awaited = False
        # These two make up the id of a mapped event that has none.
        self._process_id, self._event_count = context.config.rng.getrandbits(48), 0

    def try_predict(self, requests: list[ApiRequest]) -> Results | None:
        """As `predict`, but return None if it would block the calling thread for long."""
        is_slow = (
            sum([request.byte_count for request in requests]) > self._config.max_inline_bytes
            or self._follower.replica.models.serving.settings.features == "embeddings"
        )
        if is_slow or not self._lock.acquire(blocking=False):
            return None
        try:
            return self._predict(requests)
        finally:
            self._lock.release()

    def predict(self, requests: list[ApiRequest]) -> Results:
        """Return each request's response. One with an invalid event has no effect."""
        self._is_lock_awaited = True
        with self._lock:
            self._is_lock_awaited = False
            return self._predict(requests)

    def explain(self, requests: list[ApiRequest]) -> Results:
        """Return each request's explanation. It takes at most half of the time from predictions."""
        return list(map(self._explain, requests))

    def take_proposals(self) -> list[Proposal]:
        """Count the events that were predicted since the previous call, and propose some.

        Every call proposes at least one audit and one query, so it cannot run for each request.
        """
        proposals: list[Proposal] = []
        with self._lock:
            batches, self._unproposed = self._unproposed, []
        for _, group in groupby(batches, attrgetter("classes")):
            scored = ScoredBatch.concatenate(list(group))
            self._context.metrics.record_predictions(scored)
            with self._lock:
                proposals += self._pipeline.propose(scored, self._context.clock.time())
        self._context.health.record_heartbeat()
        return proposals

    def follow_journal(self) -> None:
        """Read the journal and train, until `context.stop` is set."""
        context, follower = self._context, self._follower
        while not context.stop.is_set():
            has_more = follower.read_batch()
            with self._share_lock():
                has_more |= self._pipeline.train(timeout_seconds=0)
            follower.save_snapshot_if_due()
            if not has_more:
                context.stop.wait(self._config.journal_poll_interval_seconds)

    def start_up(self) -> bool:
        """Train on the whole journal, and return False if stopped. No request is predicted yet."""
        context, follower, pipeline = self._context, self._follower, self._pipeline
        for _ in follower.read_to_end():
            if context.stop.is_set():
                return False
        self._state.validate_complete()
        while pipeline.train(timeout_seconds=0):
            if context.stop.is_set():
                return False
        pipeline.load_kernels()
        load_mapping_kernels(self._state.settings, is_http=True)
        pipeline.reset_scoring(self._process_id)
        context.metrics.attach_replica(follower.replica, follower.copy_for_reporting)
        return True

    @contextmanager
    def _share_lock(self) -> Iterator[None]:
        """Hold the lock, and then pause for as long if a prediction waited: it is not fair."""
        clock = self._context.clock
        with self._lock:
            start_time = clock.monotonic()
            yield
            pause_seconds = clock.monotonic() - start_time if self._is_lock_awaited else 0
        if pause_seconds:
            self._context.stop.wait(pause_seconds)

    def _explain(self, request: ApiRequest) -> bytes | HttpError:
        if request.is_list:
            return HttpError(422, "an explanation takes one event, not a list", "invalid")
        records = self._build_records([request], [0])
        with self._share_lock():
            batch, errors = self._decoder.decode_events(records, self._state.settings, is_http=True)
            if errors:
                return convert_errors(errors, request)
            try:
                return encode(self._explainer.explain(batch.events[0]))
            except BadRecord as error:
                return HttpError(413, error.detail, error.reason)

    def _predict(self, requests: list[ApiRequest]) -> Results:
        starts = [0, *accumulate([len(request.values) for request in requests])]
        records, settings = self._build_records(requests, starts), self._state.settings
        batch, errors = self._decoder.decode_events(records, settings, is_http=True)
        if errors:
            return self._predict_valid(requests, starts, errors)
        predictions: list[Prediction] = []
        if batch.events:
            scored, now = self._pipeline.predict(batch), self._context.clock.time()
            self._unproposed.append(scored)
            self._event_count += len(batch.events)
            fields = None
            if sources := settings.passthrough:
                columns = self._decoder.read_sources(records, settings, sources, is_http=True)
                fields = build_fields(sources, columns)
            refs = self._event_buffer.add(self._state, scored.events, now)
            predictions = scored.build_predictions(refs, fields, [int(now * 1000)] * len(refs))
        return [
            encode(predictions[start:end] if request.is_list else predictions[start])
            for request, (start, end) in zip(requests, pairwise(starts), strict=True)
        ]

    def _build_records(self, requests: list[ApiRequest], starts: Sequence[int]) -> Records:
        def get_headers(index: int) -> Headers:
            headers = requests[bisect_right(starts, index) - 1].headers
            return [
                (name, value.encode("latin-1"))
                for name, value in headers.items()
                if name not in _CREDENTIAL_HEADERS
            ]

        return Records(
            list(chain.from_iterable([request.values for request in requests])),
            lambda index: (self._process_id, self._event_count + index),
            get_headers=get_headers,
        )

    def _predict_valid(
        self, requests: list[ApiRequest], starts: Sequence[int], errors: ErrorsByIndex
    ) -> Results:
        errors_by_request: dict[int, ErrorsByIndex] = {}
        for index, error in errors.items():
            request_index = bisect_right(starts, index) - 1
            errors_by_request.setdefault(request_index, {})[index - starts[request_index]] = error
        valid = [x for index, x in enumerate(requests) if index not in errors_by_request]
        bodies = iter(self._predict(valid) if valid else ())
        results: list[bytes | HttpError] = []
        for index, request in enumerate(requests):
            request_errors = errors_by_request.get(index)
            results.append(
                convert_errors(request_errors, request) if request_errors else next(bodies)
            )
        return results
