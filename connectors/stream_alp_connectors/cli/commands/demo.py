"""The commands that use generated data: `demo` and `generate`."""

import sys
import time
from itertools import islice

import click

from stream_alp.messages.records import encode
from stream_alp.synthetic import messages
from stream_alp_connectors.cli.terminal import format_estimate, print_table, show_progress

_seed_option = click.option("--seed", type=int, default=0, help="The stream's random seed.")


@click.command(epilog="Example: stream-alp demo")
@_seed_option
def demo(seed: int) -> None:
    """Run the whole loop, embedded, on a generated stream."""
    click.echo(
        "Spam filtering for eight inboxes. The messages are generated, and a program answers the "
        "requests.\nThe first run compiles its kernels, which takes longer.\n",
        err=True,
    )
    from stream_alp.accuracy import estimate_accuracy
    from stream_alp_connectors.demo.scripted import EVENT_COUNT, LABELS_PER_HOUR, ScriptedDemo
    from stream_alp_connectors.demo.stream import compute_accuracies

    intervals = []
    with ScriptedDemo(seed) as run, show_progress("Running") as on_progress:
        for accuracy in run.run_intervals():
            state = run.service.read_state()
            intervals.append(
                (f"{run.event_count:,}", f"{state.labeled_count:,}", f"{accuracy:.3f}")
            )
            on_progress(run.event_count, EVENT_COUNT)
    print_table(intervals, ("Events", "Labels", "Accuracy since the previous row"), to_stderr=True)
    accuracy, balanced = compute_accuracies(run.outcomes)
    peer_count = sum(prediction.source == "peers" for _, prediction in run.outcomes)
    click.echo(err=True)
    summary = {
        "Generated events": f"{run.event_count:,}, in {run.hours:.0f} simulated hours",
        "Labels requested": (
            f"{state.request_count:,} ({state.request_count / run.event_count:.1%} of events; "
            f"the cap was {LABELS_PER_HOUR} an hour)"
        ),
        "Answered by peers": f"{peer_count / run.event_count:.1%} of events",
        "Accuracy": f"{accuracy:.3f}",
        "Balanced accuracy": f"{balanced:.3f}",
        "Estimate from audits": format_estimate(estimate_accuracy(state)),
    }
    print_table(summary.items())
    click.echo(f"\nTo answer the requests yourself:\n  {sys.argv[0]} label --demo")


@click.command(epilog="Example: stream-alp generate --events 5000 > messages.jsonl")
@click.option("--events", type=click.IntRange(min=0), help="The event count; unlimited by default.")
@click.option("--rate", type=click.FloatRange(min=0, min_open=True), help="Events per second.")
@click.option("--tasks", type=click.IntRange(min=1), default=8, help="The task count.")
@_seed_option
def generate(events: int | None, rate: float | None, tasks: int, seed: int) -> None:
    """Write generated messages, labeled ham or spam, as JSON Lines."""
    start_time = time.monotonic()
    for sent_count, message in enumerate(islice(messages(seed, tasks), events), 1):
        sys.stdout.buffer.write(encode(message) + b"\n")
        if rate and (delay := start_time + sent_count / rate - time.monotonic()) > 0:
            sys.stdout.buffer.flush()
            time.sleep(delay)
