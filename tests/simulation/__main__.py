"""python -m tests.simulation --seeds 10000"""

import gc
import signal
import sys
import time
import traceback
from collections import Counter

import click

from tests.simulation.run import simulate

PROGRESS_PERIOD = 250
# A run's objects live until it ends, so collecting them earlier is wasted.
GC_THRESHOLD = 100_000


@click.command(epilog="Example: python -m tests.simulation --first 4711 --seeds 1 --trace")
@click.option("--seeds", default=300, show_default=True, help="The number of runs.")
@click.option("--first", default=0, show_default=True, help="The first run's seed.")
@click.option("--trace", is_flag=True, help="Print each fault and log line as it happens.")
def main(seeds, first, trace):
    """Run the real Kafka worker through seeded faults, and check the invariants.

    SIGINT or SIGTERM ends it after the current seed, with the result so far.
    """
    event_counts, run_count, failure_count, signals = Counter(), 0, 0, []
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, lambda number, _: _request_stop(number, signals))
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)

    def print_progress():
        click.echo(
            f"Seeds {first} to {first + run_count - 1}: {run_count - failure_count:,} of "
            f"{run_count:,} satisfied every invariant, in {time.process_time():,.0f} s of CPU."
        )

    while run_count < seeds and not signals:
        if run_count and run_count % PROGRESS_PERIOD == 0:
            print_progress()
        seed, run_count = first + run_count, run_count + 1
        try:
            event_counts += simulate(seed, click.echo if trace else None)[0]
        except Exception as error:
            failure_count += 1
            click.echo(f"seed {seed}: {traceback.format_exc() if trace else repr(error)}")
    for name, count in sorted(event_counts.items()):
        click.echo(f"{count:>10,}  {name}")
    print_progress()
    sys.exit(failure_count > 0 or run_count < seeds)


def _request_stop(signal_number, signals):
    """A second signal ends a seed that does not terminate."""
    signals.append(signal_number)
    signal.signal(signal_number, signal.SIG_DFL)


main()
