"""Reproduces Table 1 and Figure 3 of Active Learning from Peers, from the streams in DATA."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks.pages import (
    data_argument,
    record_section,
    write_option,
)
from benchmarks.streams import load_stream
from stream_alp.features.batch import Batch
from stream_alp.learners.base import UNLABELED, TrainingBatch
from stream_alp.learners.registry import create_learner
from stream_alp.messages.records import DatasetRow
from stream_alp.settings import Settings

TRAINING_ROWS = {"landmine19": 160, "spam_ecml_b": 100, "sentiment": 100}
# Accuracy and queries. The paper's sentiment set is not ours, so its figures are left out.
PUBLISHED = {
    "landmine19": {
        "random": (0.8905, 1519.4),
        "independent": (0.9040, 1802.8),
        "peer-sum": (0.9403, 265.6),
        "peer-one": (0.9377, 303.0),
    },
    "spam_ecml_b": {
        "random": (0.8117, 753.4),
        "independent": (0.8309, 1186.6),
        "peer-sum": (0.8497, 1108.8),
        "peer-one": (0.8344, 1084.2),
    },
}
PEERS = ("peer-sum", "peer-one")
B2_GRID = np.geomspace(1, 100, 20).tolist()
FOLD_COUNT = 3
# With one label a round: the learner, its fixed options, and the option to tune with its values.
PARALLEL = {
    "SHAMPO": ("shampo", {}, "b", [0.001, 0.01, 0.1, 1.0, 10.0]),
    "SHAMPO, aggressive": ("shampo", {"aggressive": True}, "b", [0.001, 0.01, 0.1, 1.0, 10.0]),
    "PEERsum": ("peer-sum", {}, "b2", [1.0, 3.0, 10.0, 30.0, 100.0]),
    "PEERone": ("peer-one", {}, "b2", [1.0, 3.0, 10.0, 30.0, 100.0]),
}


class Result(NamedTuple):
    accuracy: float
    balanced: float
    queries: float


class Dataset(NamedTuple):
    """Rows of a data set, in presentation order."""

    batch: Batch
    labels: np.ndarray

    @classmethod
    def from_events(cls, events: Sequence[DatasetRow]) -> "Dataset":
        batch = Batch.from_events(events)
        return cls(batch, np.array([event.label for event in events], np.int32))

    def select(self, rows: Sequence[int]) -> "Dataset":
        return Dataset(self.batch.select(rows), self.labels[list(rows)])

    def split_into_events(self) -> list["Dataset"]:
        return [self.select([row]) for row in range(len(self.labels))]

    def split_into_rounds(self) -> list["Dataset"]:
        """Round i has the i-th row of every task."""
        rounds = zip(*group_rows_by_task(self.batch.tasks), strict=False)
        return [self.select(rows) for rows in rounds]

    def evaluate(self, predicted: np.ndarray, queries: float = 0) -> Result:
        """Return the metrics of `predicted`, as unweighted means over the tasks."""
        is_correct, task_metrics = predicted == self.labels, []
        for rows in group_rows_by_task(self.batch.tasks):
            recalls = [
                is_correct[rows][self.labels[rows] == y].mean() for y in set(self.labels[rows])
            ]
            task_metrics.append((is_correct[rows].mean(), np.mean(recalls)))
        return Result(*np.mean(task_metrics, axis=0), queries)


def group_rows_by_task(tasks: Sequence[str]) -> list[np.ndarray]:
    rows = defaultdict(list)
    for row, task in enumerate(tasks):
        rows[task].append(row)
    return [np.array(rows[task]) for task in sorted(rows)]


def split_train_test(data: Dataset, per_task: int, seed: int) -> tuple[Dataset, Dataset]:
    """Return a shuffled, stratified sample of `per_task` rows of each task, and the other rows."""
    chosen, rng = [], np.random.default_rng([seed, 1])
    for rows in group_rows_by_task(data.batch.tasks):
        positive, negative = (rng.permutation(rows[data.labels[rows] == y]) for y in (1, 0))
        positives = round(per_task * len(positive) / len(rows))
        chosen += [*positive[:positives], *negative[: per_task - positives]]
    rest = np.setdiff1d(np.arange(len(data.labels)), chosen)
    return data.select(rng.permutation(chosen)), data.select(rest)


def run_learner(
    name: str, options: dict, steps: list[Dataset], test: Dataset, seed: int, on_step=None
) -> Result:
    """Train for one pass, with at most one query in each step, and evaluate on `test`."""
    learner = create_learner(Settings(learner=name, learner_options=options, seed=seed))
    rng, queries = np.random.default_rng(seed), 0
    for step in steps:
        scores = learner.score(step.batch, rng)
        if on_step:
            on_step(learner, step.batch, scores)
        labels_by_row = dict.fromkeys(np.flatnonzero(scores.needs_sample).tolist(), UNLABELED)
        queried_row = int(scores.priority.argmax())
        if scores.priority[queried_row] > 0:
            labels_by_row[queried_row], queries = step.labels[queried_row], queries + 1
        if labels_by_row:
            batch = step.batch if len(step.labels) == 1 else step.select(list(labels_by_row)).batch
            labels, audited = (
                np.array([*labels_by_row.values()], np.int32),
                np.zeros(len(labels_by_row), bool),
            )
            learner.learn(TrainingBatch(batch, labels, audited, [{}] * len(labels_by_row)))
    return test.evaluate(learner.predict(test.batch)[0], queries)


def create_folds(
    train: Dataset, split_steps: Callable[[Dataset], list[Dataset]]
) -> list[tuple[list[Dataset], Dataset]]:
    """Return the training steps and held-out rows of each fold, stratified by task."""
    fold = np.zeros(len(train.labels), int)
    for rows in group_rows_by_task(train.batch.tasks):
        fold[rows] = np.arange(len(rows)) % FOLD_COUNT
    return [
        (
            split_steps(train.select(np.flatnonzero(fold != i))),
            train.select(np.flatnonzero(fold == i)),
        )
        for i in range(FOLD_COUNT)
    ]


def tune_options(
    name: str, candidates: list[dict], folds: list[tuple[list[Dataset], Dataset]], seed: int
) -> dict:
    """Return the first candidate within one standard error of the best, in cross-validation.

    `candidates` are in ascending order of label cost.
    """
    accuracy = np.array(
        [
            np.mean([run_learner(name, each, *fold, seed).accuracy for fold in folds])
            for each in candidates
        ]
    )
    best, rows = accuracy.max(), sum(len(held_out.labels) for _, held_out in folds)
    return candidates[np.argmax(accuracy >= best - np.sqrt(best * (1 - best) / rows))]


class Measurements:
    """The results on one data set, with an entry for each shuffle."""

    def __init__(self, tasks: list[str]) -> None:
        self.tasks = tasks
        self.results: dict[str, list[Result]] = defaultdict(list)
        self.b2: dict[str, list[float]] = defaultdict(list)
        self.accuracy_by_b2: dict[str, list[list[float]]] = defaultdict(list)
        self.parallel: dict[str, list[Result]] = defaultdict(list)
        self.peer_query_counts = np.zeros((len(tasks), len(tasks)))

    def measure(self, train: Dataset, test: Dataset, seed: int) -> None:
        steps, folds = train.split_into_events(), create_folds(train, Dataset.split_into_events)
        majority = np.full(len(test.labels), train.labels.mean() > 0.5)
        self.results["always the majority"].append(test.evaluate(majority))
        for name in ("random", "independent", *PEERS, "committee", "selective-sampler"):
            options, on_step = {}, self._count_peer_query if name == "peer-one" else None
            if name in PEERS:
                grid = [{"b2": b2} for b2 in B2_GRID]
                options = tune_options(name, grid, folds, seed)
                self.b2[name].append(options["b2"])
                self.accuracy_by_b2[name].append(
                    [run_learner(name, b2, steps, test, seed).accuracy for b2 in grid]
                )
            self.results[name].append(run_learner(name, options, steps, test, seed, on_step))

        steps, folds = train.split_into_rounds(), create_folds(train, Dataset.split_into_rounds)
        for title, (name, fixed, option, values) in PARALLEL.items():
            options = tune_options(name, [fixed | {option: value} for value in values], folds, seed)
            self.parallel[title].append(run_learner(name, options, steps, test, seed))

    def _count_peer_query(self, learner, batch: Batch, scores) -> None:
        if scores.needs_sample[0]:
            peer = list(learner.trust())[learner.compute_peer_margins(batch).consulted[0]]
            self.peer_query_counts[self.tasks.index(batch.tasks[0]), self.tasks.index(peer)] += 1


def format_results(results: list[Result]) -> tuple[str, str, str]:
    """Return the mean of each field, two of them with their standard deviation."""
    mean, std = Result(*np.mean(results, axis=0)), Result(*np.std(results, axis=0, ddof=1))
    accuracy = f"{mean.accuracy:.4f} ({std.accuracy:.3f})"
    return accuracy, f"{mean.balanced:.3f}", f"{mean.queries:,.0f} ({std.queries:.0f})"


def format_main_table(name: str, measurements: Measurements) -> Iterator[str]:
    yield f"### {name}\n"
    yield "| Learner | Accuracy | Balanced | Queries | b2 | Published | Reproduced |"
    yield "|---|---|---|---|---|---|---|"
    for learner, results in measurements.results.items():
        mean = Result(*np.mean(results, axis=0))
        b2 = f"{np.median(measurements.b2[learner]):.1f}" if learner in PEERS else ""
        published = reproduced = ""
        if figures := PUBLISHED.get(name, {}).get(learner):
            published = "{:.4f} with {:,.0f}".format(*figures)
            is_close = abs(mean.accuracy - figures[0]) <= 0.02
            reproduced = "yes" if is_close and abs(mean.queries / figures[1] - 1) <= 0.2 else "NO"
        yield f"| {' | '.join([learner, *format_results(results), b2, published, reproduced])} |"


def format_parallel_table(by_stream: dict[str, Measurements]) -> Iterator[str]:
    yield "### One label a round: accuracy / balanced accuracy / queries\n"
    yield f"| Learner | {' | '.join(by_stream)} |"
    yield "|---" * (1 + len(by_stream)) + "|"
    for title in PARALLEL:
        means = [
            np.mean(measurements.parallel[title], axis=0) for measurements in by_stream.values()
        ]
        yield (
            f"| {title} | "
            + " | ".join("{:.3f} / {:.3f} / {:.0f}".format(*m) for m in means)
            + " |"
        )


@click.command(help=__doc__)
@data_argument
@click.option("--shuffles", type=click.IntRange(2), default=10, show_default=True)
@click.option("--only", type=click.Choice(list(TRAINING_ROWS)), multiple=True, help="A data set.")
@click.option(
    "--pictures",
    "figure_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Output directory.",
)
@write_option
def main(
    data: Path,
    shuffles: int,
    only: tuple[str, ...],
    figure_directory: Path | None,
    section: str | None,
) -> None:
    by_stream = {}
    with record_section("papers.md", section):
        for name in only or TRAINING_ROWS:
            dataset = Dataset.from_events(load_stream(data, name))
            by_stream[name] = Measurements(sorted(set(dataset.batch.tasks)))
            for seed in range(shuffles):
                click.echo(f"{name}: shuffle {seed + 1} of {shuffles}", err=True)
                by_stream[name].measure(*split_train_test(dataset, TRAINING_ROWS[name], seed), seed)
            print(*format_main_table(name, by_stream[name]), "", sep="\n")
        print(*format_parallel_table(by_stream), sep="\n")
    if figure_directory:
        from benchmarks.papers_figure import save_figures

        save_figures(by_stream, B2_GRID, figure_directory)


if __name__ == "__main__":
    main()
