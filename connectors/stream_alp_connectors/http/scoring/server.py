"""Assembles the API, and runs its threads."""

import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock

from stream_alp_connectors.http.auth import Authenticator
from stream_alp_connectors.http.scoring.batcher import RequestBatcher
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.http.scoring.connection import HttpServer
from stream_alp_connectors.http.scoring.engine import ScoringEngine
from stream_alp_connectors.http.scoring.feedback import store_feedback
from stream_alp_connectors.http.scoring.metrics import HttpCollector
from stream_alp_connectors.http.scoring.routes import ScoringApp
from stream_alp_connectors.http.scoring.writer import ServiceWriter
from stream_alp_connectors.location import ServiceLocation
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.event_buffer import EventBuffer
from stream_alp_connectors.worker.heap import prepare_heap
from stream_alp_connectors.worker.supervisor import supervise_threads

if sys.platform == "win32":
    from asyncio import run as run_loop
else:
    from uvloop import run as run_loop


def run_server(
    location: ServiceLocation,
    listener: socket.socket,
    authenticator: Authenticator,
    config: ServeConfig,
    context: WorkerContext,
    snapshot_directory: Path | None = None,
    on_start: Callable[[], None] = lambda: None,
) -> None:
    """Serve until `context.stop` is set, then answer open requests and write what is buffered.

    `on_start` is called once the journal is read. Raises StreamAlpError.
    """
    with ExitStack() as stack:
        lock = Lock()
        follower = stack.enter_context(location.open_follower(context, lock, snapshot_directory))
        service = stack.enter_context(location.open_client())
        service.on_step = context.metrics.record_step
        state = follower.replica.state
        event_buffer = EventBuffer(context.config.rng, config.max_unwritten_bytes)
        engine = ScoringEngine(follower, lock, event_buffer, config, context)
        writer = ServiceWriter(service, state, event_buffer, config, context.clock)
        # One thread for each batcher.
        executor = stack.enter_context(context.config.create_executor(3, "request"))
        # Explanations gain nothing from a batch, and each would wait for the others.
        explanation_config = replace(config, max_batch_bytes=1)
        app = ScoringApp(
            predictions=RequestBatcher(config, executor, engine.predict, engine.try_predict),
            feedback=RequestBatcher(config, executor, partial(store_feedback, writer, state)),
            explanations=RequestBatcher(explanation_config, executor, engine.explain),
            get_write_problem=writer.get_problem,
            state=state,
            authenticator=authenticator,
            config=config,
            context=context,
        )
        context.metrics.unregister_worker_series()
        collector = HttpCollector(app.endpoint_metrics, event_buffer, writer, context)
        context.metrics.registry.register(collector)

        def follow_journal() -> None:
            if not context.health.is_started and engine.start_up():
                writer.validate_storage()
                if context.config.freezes_heap:
                    prepare_heap()
                context.health.is_started = True
                on_start()
            engine.follow_journal()

        def propose() -> None:
            while not context.stop.wait(config.proposal_interval_seconds):
                writer.add_proposals(engine.take_proposals())

        def write() -> None:
            while not context.stop.wait(config.proposal_interval_seconds):
                writer.flush()

        def serve_requests() -> None:
            run_loop(HttpServer(app, config).serve_until_stopped(listener, context.stop))

        supervise_threads(
            context, http=serve_requests, follower=follow_journal, proposer=propose, writer=write
        )
        if context.health.is_started:
            writer.add_proposals(engine.take_proposals())
            if not writer.get_problem():
                writer.flush(last=True)
            follower.save_snapshot_if_due(last=True)
