"""The embedded worker: runs the pipeline on the caller's events and on the event queue."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from stream_alp.decoding.base import Records
from stream_alp.errors import InvalidSettingsError
from stream_alp.messages.records import DeadLetter, Event, Prediction
from stream_alp.state import JournalTime
from stream_alp_connectors.embedded.service_client import EmbeddedServiceClient
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.event_buffer import EventBuffer
from stream_alp_connectors.worker.pipeline import ProcessedBatch, WorkerPipeline


class _QueuedRow(msgspec.Struct):
    fields: dict[str, Any] | None = None


class EmbeddedWorker:
    """Retains each batch's events, passes its predictions to `emit`, and commits its proposals.

    So a crash may repeat predictions of queued events, but loses none. The constructor trains on
    the whole journal, and raises StreamAlpError if another worker runs on the state directory.
    """

    def __init__(
        self,
        service: EmbeddedServiceClient,
        emit: Callable[[list[Prediction]], None],
        context: WorkerContext | None = None,
    ) -> None:
        self._service = service
        self._emit = emit
        self._context = context = context or WorkerContext(service.config)
        self._input_offset = 0
        self._buffer = EventBuffer(context.config.rng, context.config.max_retained_bytes)
        service.store.acquire_worker_lock()
        self._pipeline = self._create_pipeline()
        context.health.is_started = context.health.is_coordinator = True

    def require_model(self) -> None:
        """Raise InvalidSettingsError if no model can serve."""
        if not (health := self._context.health).has_model:
            raise InvalidSettingsError(health.model_error or "the model is still being trained")

    def score(self, events: Sequence[Event]) -> None:
        """Predict `events`, and write dead letters for the invalid ones."""
        self.require_model()
        batch_size = self._context.config.max_batch_size
        for start in range(0, len(events), batch_size):
            batch = events[start : start + batch_size]
            self._train()
            processed = self._pipeline.process_events(
                batch, "input", lambda index: (0, self._input_offset + index), self._service.clock()
            )
            self._service.write_dead_letters(list(processed.dead_letters.values()))
            self._emit_predictions(processed, batch)
            self._commit(processed)
            self._input_offset += len(batch)

    def process_queued_events(self) -> bool:
        """Process one batch of the queue, which may be empty. Return whether work remains."""
        service, health = self._service, self._context.health
        batch_size = self._context.config.max_batch_size if health.has_model else 0
        state = service.read_state()
        read_after = JournalTime(state.position, state.time)
        rows = service.store.read_queue(batch_size)
        row_ids, values = [row[0] for row in rows], [row[1] for row in rows]
        self._train()
        # Events are mapped before they are queued.
        records = Records(values, lambda index: (0, row_ids[index]))
        processed = self._pipeline.process_records(
            records, "events", service.clock(), is_native=True
        )
        dead_letters = {row_ids[index]: item for index, item in processed.dead_letters.items()}
        inputs = values if state.settings.passthrough else ()
        decoded = [msgspec.json.decode(value, type=_QueuedRow) for value in inputs]
        self._emit_predictions(processed, decoded, read_after)
        self._commit(processed, row_ids[-1] if rows else None, dead_letters)
        return bool(rows) or not (health.model_error or service.load_replica().trainer.is_caught_up)

    def write_dead_letters(self, dead_letters: Sequence[DeadLetter]) -> None:
        """Store and count dead letters for input that the caller could not decode."""
        self._service.write_dead_letters(dead_letters)
        self._context.metrics.record_dead_letters(dead_letters)

    def finish(self) -> None:
        """Write the pending event count, and a snapshot if one is due."""
        self._context.metrics.record_step(self._service.step(last=True))
        # A snapshot needs models that have reached the entries of that step.
        self._train()
        self._service.snapshots.save_if_due(self._pipeline.replica, last=True)

    def _create_pipeline(self) -> WorkerPipeline:
        replica = self._service.load_replica()
        pipeline = WorkerPipeline(replica, self._context)
        pipeline.train()
        pipeline.reset_scoring(replica.state.position, 1)
        self._context.metrics.attach_replica(replica, self._service.copy_state)
        return pipeline

    def _train(self) -> None:
        # After a failed commit, the service loads a new replica.
        if self._service.load_replica() is not self._pipeline.replica:
            self._pipeline = self._create_pipeline()
        self._pipeline.train(self._context.config.training_timeout_seconds)
        self._service.snapshots.save_if_due(self._pipeline.replica)

    def _emit_predictions(
        self,
        processed: ProcessedBatch,
        inputs: Sequence[object],
        read_after: JournalTime | None = None,
    ) -> None:
        """A reference must resolve as soon as its prediction is out, so the events go first."""
        if (scored := processed.scored) is None:
            return
        state, fields = self._pipeline.replica.state, None
        event_refs = self._buffer.add(state, scored.events, self._service.clock())
        self._buffer.flush(partial(self._service.store_blocks, read_after=read_after))
        if state.settings.passthrough:
            fields = processed.select_valid([getattr(row, "fields", None) for row in inputs])
        self._emit(scored.build_predictions(event_refs, fields))

    def _commit(
        self,
        processed: ProcessedBatch,
        last_row_id: int | None = None,
        queue_dead_letters: Mapping[int, DeadLetter] = {},
    ) -> None:
        result = self._service.step(
            processed.proposals, last_row_id=last_row_id, queue_dead_letters=queue_dead_letters
        )
        self._pipeline.record_commit(processed)
        self._context.metrics.record_step(result)
        self._context.health.record_heartbeat()
