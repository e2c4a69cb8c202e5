"""Draws the three parts of Figure 3 of Active Learning from Peers."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

TITLES = {"peer-sum": "PEERsum", "peer-one": "PEERone"}


def save_figures(by_stream: dict, b2_grid: list[float], output_directory: Path) -> None:
    """Write the PNG files. `by_stream` holds the `Measurements` of each data set."""
    output_directory.mkdir(parents=True, exist_ok=True)
    figures = {
        "b2": _plot_accuracy_by_b2(by_stream, b2_grid),
        "asks": _plot_peer_queries(by_stream),
        "shampo": _plot_parallel_setting(by_stream),
    }
    for name, figure in figures.items():
        figure.savefig(output_directory / f"papers-{name}.png", dpi=100)


def _create_panels(by_stream: dict, **options):
    figure = Figure(figsize=(3.6 * len(by_stream), 3.3), layout="constrained")
    panels = figure.subplots(1, len(by_stream), squeeze=False, **options)[0]
    for panel, name in zip(panels, by_stream, strict=True):
        panel.set_title(name)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _compute_mean_and_error(values) -> tuple[np.ndarray, np.ndarray]:
    return np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / np.sqrt(len(values))


def _get_mean_accuracy(measurements, learner: str) -> float:
    return np.mean([result.accuracy for result in measurements.results[learner]])


def _plot_accuracy_by_b2(by_stream: dict, grid: list[float]) -> Figure:
    figure, panels = _create_panels(by_stream)
    for panel, measurements in zip(panels, by_stream.values(), strict=True):
        for learner, curves in measurements.accuracy_by_b2.items():
            mean, error = _compute_mean_and_error(curves)
            panel.plot(grid, mean, label=TITLES[learner])
            panel.fill_between(grid, mean - error, mean + error, alpha=0.2)
        panel.axhline(
            _get_mean_accuracy(measurements, "independent"), c="grey", ls="--", label="Independent"
        )
        panel.set(xscale="log", xlabel="b2")
    panels[0].set_ylabel("test accuracy")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _plot_peer_queries(by_stream: dict) -> Figure:
    figure, panels = _create_panels(by_stream)
    figure.set_size_inches(4.6 * len(by_stream), 5.4)
    for panel, measurements in zip(panels, by_stream.values(), strict=True):
        counts = measurements.peer_query_counts / len(measurements.results["peer-one"])
        image = panel.imshow(np.ma.masked_where(np.eye(len(counts)), counts), cmap="Blues", vmin=0)
        panel.set_xticks(range(len(counts)), measurements.tasks, rotation=90, size=8)
        panel.set_yticks(range(len(counts)), measurements.tasks, size=8)
        panel.set_facecolor("lightgrey")
        figure.colorbar(image, shrink=0.55)
    figure.suptitle(
        "PEERone: labels that each task (row) takes from each peer (column) in one pass"
    )
    return figure


def _plot_parallel_setting(by_stream: dict) -> Figure:
    figure, panels = _create_panels(by_stream, sharey=True)
    for panel, measurements in zip(panels, by_stream.values(), strict=True):
        results = np.array(list(measurements.parallel.values())).swapaxes(0, 1)
        mean, error = _compute_mean_and_error(results[:, :, 0])
        panel.errorbar(mean, list(measurements.parallel), xerr=error, fmt="o", capsize=3)
        majority = _get_mean_accuracy(measurements, "always the majority")
        panel.axvline(majority, c="grey", ls="--", label="always the majority")
        panel.set(xlabel="test accuracy", ylim=(len(mean) - 0.5, -0.5))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center")
    return figure
