"""Runs the embedded worker between a file or standard input, and standard output."""

import sys
from dataclasses import replace
from pathlib import Path
from queue import Empty, Queue
from threading import Thread

from stream_alp.decoding.json_decoder import create_dead_letter
from stream_alp.messages.records import DatasetRow, DeadLetter, Prediction, encode_lines
from stream_alp_connectors.embedded.service_client import EmbeddedServiceClient
from stream_alp_connectors.embedded.worker import EmbeddedWorker
from stream_alp_connectors.files import Columns, InvalidRow, read_events
from stream_alp_connectors.worker.config import WorkerOptions
from stream_alp_connectors.worker.context import WorkerContext

_IDLE_INTERVAL_SECONDS = 0.1

# None marks the end of the input.
_InputItem = list[DatasetRow] | DeadLetter | Exception | None


def run_worker(state_directory: Path, options: WorkerOptions, context: WorkerContext) -> None:
    """Predict the events of `options.source` and of the queue, as JSON Lines on standard output."""
    follow = options.follow or options.source is None
    with EmbeddedServiceClient(state_directory, context.config) as service:
        worker = EmbeddedWorker(service, _write_predictions, context)
        if not follow:
            # A batch job would otherwise wait indefinitely.
            worker.require_model()
        queue: Queue[_InputItem] = Queue(maxsize=2)
        settings = service.read_state().settings
        columns = replace(options.columns or Columns(), read_settings=lambda: settings)
        # A read may block indefinitely, and training must continue meanwhile.
        Thread(target=_read_input, args=(options.source, columns, queue), daemon=True).start()
        has_input_ended = False
        while not context.stop.is_set():
            is_busy = worker.process_queued_events()
            if has_input_ended and not is_busy and not follow:
                break
            if not context.health.has_model:
                context.clock.sleep(0 if is_busy else _IDLE_INTERVAL_SECONDS)
                continue
            try:
                item = queue.get(block=not is_busy, timeout=_IDLE_INTERVAL_SECONDS)
            except Empty:
                continue
            if isinstance(item, list):
                worker.score(item)
            elif isinstance(item, DeadLetter):
                worker.write_dead_letters([item])
            elif item is not None:
                raise item
            else:
                has_input_ended = True
        worker.finish()


def _read_input(source: str | None, columns: Columns, queue: Queue[_InputItem]) -> None:
    def put_dead_letter(row: InvalidRow) -> None:
        queue.put(create_dead_letter(row.error, row.data, str(source), 0, row.line))

    try:
        if source is not None:
            for rows in read_events(source, columns, labelled=False, on_bad_row=put_dead_letter):
                queue.put(rows)
        queue.put(None)
    except Exception as error:
        queue.put(error)


def _write_predictions(predictions: list[Prediction]) -> None:
    sys.stdout.buffer.write(encode_lines(predictions))
    sys.stdout.buffer.flush()
