"""Three brokers that replicate to one another, of which one at a time can be down."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import kafka

from tests.broker import Broker
from tests.waiting import wait_until

NODE_COUNT = 3
REPLICATED = {
    "offsets.topic.replication.factor": NODE_COUNT,
    "offsets.topic.num.partitions": NODE_COUNT,
    "transaction.state.log.replication.factor": NODE_COUNT,
    "transaction.state.log.num.partitions": NODE_COUNT,
    "transaction.state.log.min.isr": 2,
    # Or the node that was restarted last would lead nothing for minutes.
    "leader.imbalance.check.interval.seconds": 5,
}


class BrokerCluster:
    """Runs inside a `with` block, from the jars only: containers could not reach one another."""

    def __init__(self):
        self.nodes = [Broker(allows_container=False) for _ in range(NODE_COUNT)]
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes)
        voters = ",".join(f"{n}@{node.controller}" for n, node in enumerate(self.nodes, 1))
        for node_id, node in enumerate(self.nodes, 1):
            node.properties |= REPLICATED | {"node.id": node_id, "controller.quorum.voters": voters}

    def __enter__(self):
        with ExitStack() as stack, ThreadPoolExecutor(NODE_COUNT) as pool:
            for node in self.nodes:
                stack.push(node)
            # No node serves until there is a quorum.
            list(pool.map(Broker.start, self.nodes))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._running.__exit__(*error)

    def restart(self, rng):
        """Stop or kill one node, restart it, and wait until it has caught up."""
        node = rng.choice(self.nodes)
        rng.choice([node.stop, node.kill])()
        node.start()
        wait_until(self._is_in_sync, "every replica to catch up")

    def _is_in_sync(self):
        with suppress(kafka.errors.KafkaError):
            with kafka.KafkaAdminClient(bootstrap_servers=self.bootstrap.split(",")) as admin:
                parts = [part for topic in admin.describe_topics() for part in topic["partitions"]]
            return all(len(part["isr_nodes"]) == NODE_COUNT for part in parts)
        return False
