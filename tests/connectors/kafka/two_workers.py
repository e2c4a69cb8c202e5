"""A labeled stream through two worker processes and a delayed oracle, with every guarantee checked.

python -m tests.connectors.kafka.two_workers FILE runs it on a shuffled file, under each client.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from itertools import count
from pathlib import Path

import confluent_kafka
import kafka

from stream_alp import journal
from stream_alp.messages.commands import Configure
from stream_alp.messages.records import Answer, Event, encode
from stream_alp_connectors.files import read_events
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.broker import Broker
from tests.connectors.kafka.cluster import WorkerCluster, build_command, run_command
from tests.connectors.kafka.support import CLIENTS, decode_values, read_payloads, write_records
from tests.waiting import wait_until

PARTITION_COUNT = 4
NEW_WORDS, OTHER_WORDS = "zorblax quindle vorpal", "frumious mimsy borogove"


def run_scenario(kafka_config, rows, directory, seconds):
    """Send `rows` over `seconds`, and return the results by name. Raises AssertionError."""
    classes = ",".join(sorted({json.dumps(row.label).strip('"') for row in rows}))
    run_command(
        kafka_config,
        "init",
        "--partitions",
        PARTITION_COUNT,
        "--classes",
        classes,
        "--labels-per-hour",
        3600,
    )
    with (
        create_client(kafka_config) as client,
        KafkaServiceClient(kafka_config) as service,
        WorkerCluster(kafka_config, directory) as cluster,
        closing(
            kafka.KafkaProducer(bootstrap_servers=kafka_config.bootstrap, linger_ms=100)
        ) as producer,
    ):
        cluster.start(2)
        assert len(cluster.workers) == 2, "workers with the same flags took the same identity"
        scenario = Scenario(kafka_config, client, service, cluster, producer)
        results = scenario.stream_rows(rows, directory, seconds)
        results |= scenario.teach_across_workers()
        results |= scenario.compare_models(rows[:50])
        for name in list(cluster.workers):
            cluster.terminate(name)
    return results


class Scenario:
    def __init__(self, kafka_config, client, service, cluster, producer):
        self.kafka_config, self.topics = kafka_config, kafka_config.topics
        self.client, self.service, self.cluster, self.producer = client, service, cluster, producer
        self.sequence = count()

    def stream_rows(self, rows, directory, seconds):
        labeled_path = directory / "labeled.jsonl"
        labeled_path.write_bytes(b"\n".join(map(encode, rows)))
        oracle = subprocess.Popen(
            build_command(self.kafka_config, "oracle", labeled_path, "--delay", 1),
            stdout=subprocess.DEVNULL,
        )
        try:
            self._send_with_default_partitioners(rows, seconds)
            self._wait_for_predictions({row.id for row in rows})
            self._configure(labels_per_hour=0, samples_per_hour=0)
            wait_until(
                lambda: (
                    not (
                        (state := self.service.read_state()).request_log.open_count
                        or state.item_store.pending_count
                    )
                )
            )
        finally:
            oracle.terminate()
            oracle.wait()

        truth = {row.id: row.label for row in rows}
        predictions = decode_values(self.client, self.topics.predictions)
        assert Counter(prediction["id"] for prediction in predictions) == Counter(truth.keys())
        requests = decode_values(self.client, self.topics.oracle)
        state = self.service.read_state()
        votes = read_payloads(self.client, self.topics.journal, journal.VoteRecorded)
        voted = Counter(state.format_request_id(vote.request_position) for vote in votes)
        assert voted == Counter(request["request"] for request in requests)
        examples = [
            (item.event.id, example.label)
            for _, example, item in state.iter_training_examples()
            if example.label is not None
        ]
        learned = Counter(examples)
        assert learned == Counter((request["id"], truth[request["id"]]) for request in requests)
        assert not decode_values(self.client, self.topics.dead)

        hits = defaultdict(list)
        for prediction in predictions:
            hits[truth[prediction["id"]]].append(prediction["label"] == truth[prediction["id"]])
        return {
            "events": len(rows),
            "predictions": len(predictions),
            "requests": len(requests),
            "answers learned": len(examples),
            "accuracy": round(sum(map(sum, hits.values())) / len(rows), 3),
            "balanced accuracy": round(sum(sum(x) / len(x) for x in hits.values()) / len(hits), 3),
        }

    def teach_across_workers(self):
        """Keyless answers about one worker's task move the other's prediction for its own."""
        own_partition, other_partition = (
            partitions[0] for partitions in self.cluster.get_assignments("scorers").values()
        )
        [before] = self._predict([Event("", "taught-nothing", NEW_WORDS)], other_partition)
        target_label = next(
            x for x in self.service.read_state().settings.classes if x != before["label"]
        )

        self._configure(labels_per_hour=36_000_000, audit=0)
        # A scorer that has not yet read the new budget would propose none of the events below.
        position, probe = self.service.read_state().position, Event("", "waiting", "ready")
        wait_until(lambda: self._predict([probe], own_partition)[0]["model"] >= position)
        texts = [f"{words} {index}" for index in range(20) for words in (NEW_WORDS, OTHER_WORDS)]
        self._predict([Event("", "taught", text) for text in texts], own_partition)

        def read_requests():
            requests = [
                x for x in decode_values(self.client, self.topics.oracle) if x["task"] == "taught"
            ]
            return len(requests) >= 30 and requests

        answers = [
            encode(
                Answer(x["request"], target_label if NEW_WORDS in x["text"] else before["label"])
            )
            for x in wait_until(read_requests)
        ]
        learned = self.service.read_state().labeled_count
        write_records(self.client, self.topics.labels, answers)
        wait_until(lambda: self.service.read_state().labeled_count == learned + len(answers))
        self._configure(labels_per_hour=0)

        def predict_once_trained():
            [prediction] = self._predict([Event("", "taught-nothing", NEW_WORDS)], other_partition)
            return prediction["model"] >= self.service.read_state().position and prediction

        after = wait_until(predict_once_trained)
        # Sampling is off, so these answers are all that the model has learned since.
        assert after["label"] == target_label or after["probability"] < before["probability"] - 0.01
        shown = [f"{x['label']} ({x['probability']:.2f})" for x in (before, after)]
        return {f"other worker's task, after {len(answers)} keyless answers": " -> ".join(shown)}

    def compare_models(self, rows):
        assignments = self.cluster.get_assignments("scorers").values()

        def predict_at_one_position():
            first, second = (self._predict(rows, partitions[0]) for partitions in assignments)
            return len({x["model"] for x in first + second}) == 1 and (first, second)

        first, second = wait_until(predict_at_one_position)
        for one, other in zip(first, second, strict=True):
            assert (one["label"], one["probability"]) == (other["label"], other["probability"])
        assert len({x["probability"] for x in first}) > 1
        return {f"both workers agree on {len(rows)} probes, at position": first[0]["model"]}

    def _send_with_default_partitioners(self, rows, seconds):
        """The two libraries assign one key to different partitions. The key names the task."""
        other = confluent_kafka.Producer(
            {
                "bootstrap.servers": self.kafka_config.bootstrap,
                "enable.idempotence": True,
                "linger.ms": 100,
            }
        )
        started = time.monotonic()
        for index, row in enumerate(rows):
            send = other.produce if index % 2 else self.producer.send
            send(
                self.topics.events,
                encode(Event(row.id, "", row.text, row.features)),
                row.task.encode(),
            )
            time.sleep(max(0, started + seconds * index / len(rows) - time.monotonic()))
        assert other.flush(60) == 0
        self.producer.flush()

    def _predict(self, events, partition):
        ids = [f"probe-{next(self.sequence)}" for _ in events]
        for new_id, event in zip(ids, events, strict=True):
            value = encode(Event(new_id, event.task, event.text, event.features))
            self.producer.send(self.topics.events, value, partition=partition)
        return list(map(self._wait_for_predictions(set(ids)).get, ids))

    def _wait_for_predictions(self, ids):
        def read_if_complete():
            predictions = {x["id"]: x for x in decode_values(self.client, self.topics.predictions)}
            return ids <= predictions.keys() and predictions

        return wait_until(read_if_complete, "predictions")

    def _configure(self, **changes):
        self.service.submit_command(Configure(f"change-{next(self.sequence)}", changes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--seconds", type=float, default=60, help="how long the stream lasts")
    options = parser.parse_args()
    rows = [row for chunk in read_events(options.file, labelled=True) for row in chunk]
    random.Random(0).shuffle(rows)
    with Broker() as broker:
        for library in CLIENTS:
            with tempfile.TemporaryDirectory() as directory:
                kafka_config = KafkaConfig(broker.bootstrap, library, client=library)
                results = run_scenario(kafka_config, rows, Path(directory), options.seconds)
            print(library, *(f"  {name}: {value}" for name, value in results.items()), sep="\n")


if __name__ == "__main__":
    main()
