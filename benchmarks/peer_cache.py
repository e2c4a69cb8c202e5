"""Stores the best peer's results. Peers are slow, and our learner does not affect them."""

import json
from pathlib import Path

import click

DEFAULT_PATH = Path(__file__).with_name("peer_results.json")

measure_peers_option = click.option(
    "--measure-peers", is_flag=True, help=f"Run the peers, and update {DEFAULT_PATH.name}."
)


class PeerCache:
    """A JSON file at `path`, whose entries are measured anew if `should_measure`."""

    def __init__(self, should_measure, path=DEFAULT_PATH):
        self._should_measure, self._path = should_measure, path

    def find_best(self, case, measure, metric_index=0):
        """Return the best peer's accuracy, balanced accuracy and name, or None if none is stored.

        `case` is the kind of peer, the stream, the share of the labels and the shuffle count.
        `measure` returns each peer's two accuracies, of which `metric_index` decides.
        """
        key = "{}: {}, {:.1%}, {} shuffles".format(*case)
        if self._should_measure:
            results = measure()
            best = max(results, key=lambda name: results[name][metric_index])
            entries = self._read_entries() | {key: [*(round(x, 3) for x in results[best]), best]}
            lines = (f"  {json.dumps(k)}: {json.dumps(entries[k])}" for k in sorted(entries))
            self._path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return self._read_entries().get(key)

    def _read_entries(self):
        return json.loads(self._path.read_text()) if self._path.exists() else {}
