"""Measures the accuracy lost when unlabeled samples expire.

python -m benchmarks.retention DATA

Each stream is spread over three retention periods, and scored after the first. "steady" requests
5% of the labels throughout. "early" requests as many in the first half period, and none afterwards.
"""

from pathlib import Path

import click
import numpy as np

from benchmarks import streams
from stream_alp.budget import HourlyBudget
from stream_alp.features.batch import Batch
from stream_alp.messages.class_index import infer_classes
from stream_alp.messages.commands import Configure
from stream_alp.messages.records import Answer, Event
from stream_alp.runtime.engine import Engine
from stream_alp.settings import Settings
from stream_alp.state.clock import DAY, HOUR

STREAMS = ("sentiment", "airline", "spam_ecml_b", "stance", "bananas")
RETENTION_HOURS = 30
TOTAL_HOURS = 3 * RETENTION_HOURS
LABELING_HOURS = {"steady": TOTAL_HOURS, "early": RETENTION_HOURS // 2}
BATCHES_PER_HOUR = 4
LABEL_FRACTION = 0.05


def measure_accuracy(rows, seed, labeling_hours, retention_days):
    """Return the accuracy after the first retention period, and the samples stored at the end."""
    settings = Settings(
        infer_classes(row.label for row in rows),
        labels_per_hour=max(round(LABEL_FRACTION * len(rows) / labeling_hours), 1),
        sample_retention_days=retention_days,
        seed=seed,
    )
    engine, outcomes = Engine.create_in_memory(settings, HourlyBudget()), []
    batches = np.array_split(np.arange(len(rows)), TOTAL_HOURS * BATCHES_PER_HOUR)
    for batch_index, indices in enumerate(map(np.ndarray.tolist, batches)):
        now = batch_index * HOUR / BATCHES_PER_HOUR
        if now == labeling_hours * HOUR:
            engine.coordinator.step(now, [Configure("stop", {"labels_per_hour": 0})])
        events = [Event(i, rows[i].task, rows[i].text, rows[i].features) for i in indices]
        scored = engine.predictor.predict(Batch.from_events(events))
        proposals = engine.proposer.propose(scored, now)
        requests = map(
            engine.state.build_request, engine.coordinator.step(now, proposals).request_positions
        )
        engine.coordinator.step(now, labels=[Answer(r.request, rows[r.id].label) for r in requests])
        engine.trainer.catch_up()
        if now >= RETENTION_HOURS * HOUR:
            outcomes += [each.label == rows[each.id].label for each in scored.build_predictions()]
    return np.mean(outcomes), sum(
        item.label is None for item in engine.state.item_store.iter_items()
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--stream", "names", multiple=True, default=STREAMS)
@click.option("--shuffles", default=3, show_default=True)
def main(data, names, shuffles):
    print("| Stream | Labels | Kept | Expiring | Points (standard error) | Samples at the end |")
    print("|---" * 6 + "|")
    for name in names:
        runs = [streams.load_stream(data, name, seed) for seed in range(shuffles)]
        for schedule, hours in LABELING_HOURS.items():
            kept, expiring = (
                np.array(
                    [measure_accuracy(run, seed, hours, days) for seed, run in enumerate(runs)]
                )
                for days in (None, RETENTION_HOURS * HOUR / DAY)
            )
            points = 100 * (expiring[:, 0] - kept[:, 0])
            print(
                f"| {name} | {schedule} | {kept[:, 0].mean():.3f} | {expiring[:, 0].mean():.3f}",
                f"| {points.mean():+.2f} ({points.std(ddof=1) / shuffles**0.5:.2f})",
                f"| {kept[:, 1].mean():.0f}, {expiring[:, 1].mean():.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
