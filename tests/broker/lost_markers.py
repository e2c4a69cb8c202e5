"""Whether a release of Kafka loses commit markers when it restarts. It uses none of our code.

python -m tests.broker.lost_markers 4.4.0
"""

import multiprocessing
import sys
import threading
import time

from confluent_kafka import Producer
from kafka import KafkaAdminClient

from tests.broker import Broker, runners

PRODUCER_COUNT, RESTART_COUNT = 12, 6
SKIPPED_MESSAGE = "likely deleted already and hence can be skipped"


def commit_forever(bootstrap):
    def commit_on(partition):
        settings = {"transactional.id": str(partition), "linger.ms": 0, "retry.backoff.ms": 5}
        producer = Producer({"bootstrap.servers": bootstrap, "log_level": 0} | settings)
        producer.init_transactions()
        while True:
            producer.begin_transaction()
            producer.produce("topic", b"record", partition=partition)
            producer.commit_transaction()

    for partition in range(PRODUCER_COUNT):
        threading.Thread(target=commit_on, args=[partition]).start()


def main(version):
    runners.KAFKA_VERSION = version
    runners.JAVA_FLAGS += ["-Dorg.slf4j.simpleLogger.log.kafka.coordinator.transaction=info"]
    with Broker() as broker:
        with KafkaAdminClient(bootstrap_servers=broker.bootstrap) as admin:
            admin.create_topics(
                {"topic": {"num_partitions": PRODUCER_COUNT, "replication_factor": 1}}
            )
        skipped = [0]
        for _ in range(RESTART_COUNT):
            load = multiprocessing.get_context("spawn").Process(
                target=commit_forever, args=[broker.bootstrap]
            )
            load.start()
            time.sleep(3)
            broker.stop()
            load.kill()
            broker.start()
            skipped.append(broker.read_logs().count(SKIPPED_MESSAGE))
    print(f"Kafka {version} skipped markers in {len(set(skipped)) - 1} of {RESTART_COUNT} restarts")


if __name__ == "__main__":
    main(sys.argv[1])
