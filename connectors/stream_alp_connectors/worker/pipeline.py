"""The stages that every worker runs: train, decode, predict, propose and build dead letters.

Reading input and committing output stay in each host, because their guarantees differ.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stream_alp.budget import HourlyBudget
from stream_alp.decoding.base import Records
from stream_alp.decoding.json_decoder import create_dead_letter, decode_events
from stream_alp.decoding.validation import validate_and_featurize
from stream_alp.errors import BadRecord, InvalidSettingsError
from stream_alp.features.batch import Batch
from stream_alp.learners.registry import validate_model_spec
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import DeadLetter, Event, encode
from stream_alp.runtime.replica import Replica
from stream_alp.scoring import Predictor, Proposer, ScoredBatch
from stream_alp.settings import Settings
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.event_decoder import EventDecoder
from stream_alp_connectors.worker.heap import trim_heap
from stream_alp_connectors.worker.passthrough import build_fields

log = logging.getLogger(__name__)

HEAP_TRIM_INTERVAL_SECONDS = 2.0
# The fraction needs Unicode normalization, which has a kernel of its own.
_DUMMY_TEXT = "load \N{VULGAR FRACTION ONE HALF} of the kernels"

T = TypeVar("T")
GetOrigin = Callable[[int], tuple[int, int]]
"""Maps the index of a record in its batch to its partition and offset."""


class ProcessedBatch(NamedTuple):
    """The output for one batch. `scored` is None if no record was a valid event."""

    scored: ScoredBatch | None
    proposals: list[Proposal]
    # By the index of the record in the batch.
    dead_letters: dict[int, DeadLetter]
    # The `passthrough` fields of each scored event, if they were read from records.
    fields: Sequence[dict[str, Any] | None] | None = None

    def select_valid(self, column: Sequence[T]) -> Sequence[T]:
        """Return the items of `column`, which has one for each record, that belong to `scored`."""
        if not self.dead_letters:
            return column
        return [item for index, item in enumerate(column) if index not in self.dead_letters]


class WorkerPipeline:
    """Trains the models of `replica`, and processes batches with them, on one thread.

    While the configured model cannot be built, `health.model_error` is set, training is suspended,
    and any earlier model keeps serving.
    """

    def __init__(self, replica: Replica, context: WorkerContext) -> None:
        self.replica = replica
        self._context = context
        self._validated_settings: Settings | None = None
        self._retry_time = 0.0
        self._trim_time = context.clock.monotonic() + HEAP_TRIM_INTERVAL_SECONDS
        self._shadow_error: str | None = None
        self._decoder = EventDecoder(context.config.registry_options)
        context.health.has_model = False

    def reset_scoring(self, *seed: int) -> None:
        """Forget earlier proposals, and seed new ones. Call it before the first batch."""
        state = self.replica.state
        rng = np.random.default_rng([state.settings.seed, *seed])
        self._predictor = Predictor(state, self.replica.models, rng)
        self._proposer = Proposer(state, HourlyBudget(), rng, self.replica.models)

    def load_kernels(self) -> None:
        """Process a dummy event, if there is a model, so that no real batch waits for the JIT.

        Call `reset_scoring` afterwards.
        """
        if self._context.health.has_model:
            self.reset_scoring()
            event, now = Event("", "task", _DUMMY_TEXT), self._context.clock.time()
            self.process_events([event], "", lambda _: (0, 0), now)

    def train(
        self, timeout_seconds: float = inf, read_journal: Callable[[], bool] = lambda: False
    ) -> bool:
        """Train for at least one step and about `timeout_seconds`. Return whether work remains.

        `read_journal` runs before each step, and returns whether more entries remain.
        """
        clock = self._context.clock
        deadline = clock.monotonic() + timeout_seconds
        while read_journal() | self._train_next_batch():
            if clock.monotonic() >= deadline:
                return True
        return False

    def process_records(
        self, records: Records, topic: str, now: float, *, is_native: bool = False
    ) -> ProcessedBatch:
        """Process encoded events of `topic`, at the wall-clock time `now`.

        The field mapping applies unless `is_native`. Raises RegistryUnavailableError.
        """
        values, settings, fields = records.values, self.replica.state.settings, None
        if is_native:
            batch, errors = decode_events(values, records.get_key)
        else:
            batch, errors = self._decoder.decode_events(records, settings)
            if sources := settings.passthrough:
                rows = build_fields(sources, self._decoder.read_sources(records, settings, sources))
                fields = [row for index, row in enumerate(rows) if index not in errors]
        dead_letters = create_dead_letters(errors, values.__getitem__, topic, records.get_origin)
        return self._process_batch(batch, dead_letters, now)._replace(fields=fields)

    def process_events(
        self, events: Sequence[Event], topic: str, get_origin: GetOrigin, now: float
    ) -> ProcessedBatch:
        """As `process_records`, for events that are decoded but not validated."""
        batch, errors = validate_and_featurize(events)
        dead_letters = create_dead_letters(errors, lambda i: encode(events[i]), topic, get_origin)
        return self._process_batch(batch, dead_letters, now)

    def predict(self, batch: Batch) -> ScoredBatch:
        """Score `batch`, which must hold at least one event, all of them validated."""
        return self._predictor.predict(batch)

    def propose(self, scored: ScoredBatch, now: float) -> list[Proposal]:
        """Return the event count and the proposals for the time since the previous call."""
        return self._proposer.propose(scored, now)

    def record_commit(self, processed: ProcessedBatch) -> None:
        """Count `processed` in the metrics, once the host has committed it."""
        if processed.scored is not None:
            self._context.metrics.record_predictions(processed.scored)
        self._context.metrics.record_dead_letters(processed.dead_letters.values())

    def _process_batch(
        self, batch: Batch, dead_letters: dict[int, DeadLetter], now: float
    ) -> ProcessedBatch:
        if not batch.events:
            return ProcessedBatch(None, [], dead_letters)
        scored = self.predict(batch)
        return ProcessedBatch(scored, self.propose(scored, now), dead_letters)

    def _train_next_batch(self) -> bool:
        replica, context, health = self.replica, self._context, self._context.health
        if replica.state.is_table_missing:
            # A new service's table follows its settings in the journal.
            return False
        is_retry_due = health.model_error and context.clock.monotonic() >= self._retry_time
        if replica.state.settings is not self._validated_settings or is_retry_due:
            self._validate_settings(replica.state.settings)
        if health.model_error or (health.has_model and replica.trainer.is_caught_up):
            return False
        # The first build's buffers are the peak of a worker's memory.
        is_starting = context.config.freezes_heap and not health.has_model
        if is_starting and context.clock.monotonic() >= self._trim_time:
            self._trim_time = context.clock.monotonic() + HEAP_TRIM_INTERVAL_SECONDS
            trim_heap()
        has_more = replica.trainer.train_next_batch()
        health.has_model |= replica.trainer.is_serving_caught_up
        self._report_shadow_error()
        # Only this thread may call a learner.
        context.metrics.drift_count = replica.models.serving.get_drift_count()
        return has_more

    def _report_shadow_error(self) -> None:
        if (error := self.replica.models.shadow_error) not in (None, self._shadow_error):
            log.error("the shadow is disabled in this process: %s", error)
        self._shadow_error = error

    def _validate_settings(self, settings: Settings) -> None:
        models, context, message = self.replica.models, self._context, None
        table = self.replica.state.table
        try:
            validate_model_spec(settings, models.load_embedder, models.allowed_factories, table)
        except InvalidSettingsError as error:
            message = f"cannot build the configured model: {error}"
            if message != context.health.model_error:
                log.error("%s. `stream-alp configure` can choose another.", message)
        context.health.model_error, self._validated_settings = message, settings
        self._retry_time = context.clock.monotonic() + context.config.model_retry_interval_seconds


def create_dead_letters(
    errors: Mapping[int, BadRecord],
    get_value: Callable[[int], bytes | None],
    topic: str,
    get_origin: GetOrigin,
) -> dict[int, DeadLetter]:
    """Return a dead letter for each index of `errors`, in ascending order."""
    return {
        index: create_dead_letter(errors[index], get_value(index), topic, *get_origin(index))
        for index in sorted(errors)
    }
