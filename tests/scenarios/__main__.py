"""Runs the scenario suite: `python -m tests.scenarios --seeds 1000`. Fails if any scenario does."""

import sys
from collections import defaultdict
from multiprocessing import Pool

import click
import numpy as np

from benchmarks.pages import print_header, print_row, record_section, write_option
from tests.scenarios.scenarios import run_scenario


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", default=1_000, show_default=True)
@click.option("--first", "first_seed", default=0, show_default=True)
@click.option("--processes", "process_count", type=int, help="By default, one for each core.")
@write_option
def main(seed_count, first_seed, process_count, section):
    results = defaultdict(list)
    with Pool(process_count) as pool:
        for result in pool.imap(run_scenario, range(first_seed, first_seed + seed_count)):
            results[result.kind, result.max_loss].append(result)
            if result.loss > result.max_loss:
                print(f"Lost {result.loss:.1f} points: {result.description}", flush=True)
    failure_count = 0
    with record_section("scenarios.md", section):
        print_header(
            "Scenario", "Runs", "Limit", "Mean loss", "Worst", "Over 0.5", "Over the limit"
        )
        for (kind, limit), runs in results.items():
            losses = np.array([run.loss for run in runs])
            failure_count += np.sum(losses > limit)
            cells = f"{losses.mean():.2f}", f"{losses.max():.1f}"
            print_row(kind, len(runs), limit, *cells, np.sum(losses > 0.5), np.sum(losses > limit))
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
