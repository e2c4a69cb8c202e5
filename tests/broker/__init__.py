"""A temporary one-node Apache Kafka on loopback, for tests, benchmarks and `make broker`."""

import socket
import struct
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.broker.runners import BrokerUnavailableError, choose_runner

__all__ = ["Broker", "BrokerUnavailableError", "find_free_ports"]

START_TIMEOUT_SECONDS = 180
PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    # After a kill, the controller waits this long before it accepts the broker again.
    "broker.session.timeout.ms": 6000,
    "log.cleaner.backoff.ms": 1000,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    "log.index.size.max.bytes": 2**20,
    "num.network.threads": 2,
    "num.io.threads": 2,
}


def find_free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Broker:
    """A context manager that deletes its data on exit. Raises BrokerUnavailableError.

    `protocols` adds a listener for each, beside PLAINTEXT. Files that `properties` name must be
    put in `directory`.
    """

    def __init__(self, port=None, protocols=(), allows_container=True):
        self._temporary = tempfile.TemporaryDirectory(prefix="stream-alp-broker-")
        self.directory = Path(self._temporary.name)
        self.properties = dict(PROPERTIES)
        controller_port, plain_port, *others = find_free_ports(2 + len(protocols))
        self.controller = f"127.0.0.1:{controller_port}"
        self.properties["controller.quorum.voters"] = f"1@{self.controller}"
        self._ports = {"PLAINTEXT": port or plain_port, **dict(zip(protocols, others, strict=True))}
        self.bootstrap = self.get_address("PLAINTEXT")
        self._runner = choose_runner(self.directory, allows_container)

    def get_address(self, protocol):
        return f"127.0.0.1:{self._ports[protocol]}"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, kind=None, error=None, traceback=None):
        if isinstance(error, AssertionError):
            error.add_note(f"the broker's log ends:\n{self.read_logs()[-4000:]}")
        self._runner.remove()
        self._temporary.cleanup()

    def start(self):
        """Block until the broker serves. After `kill` or `stop`, it restarts with its data."""
        for port in self._ports.values():
            socket.create_server(("127.0.0.1", port)).close()  # fails if another program has it
        self._runner.start(self._write_properties(), self._ports.values())
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_serving():
            if not self.is_running() or time.monotonic() > deadline:
                raise RuntimeError(f"the broker did not start:\n{self.read_logs()[-3000:]}")
            time.sleep(0.1)

    def is_running(self):
        return self._runner.is_running()

    def read_logs(self):
        return self._runner.read_logs()

    def find_files_containing(self, text):
        """Return the paths in the broker's log directory whose bytes include `text`."""
        return self._runner.run_command(
            ["grep", "-rlaF", text, str(self._runner.data_directory)]
        ).split()

    def restart(self, rng):
        """It is not killed: with no replica, Kafka promises nothing for a crash."""
        self.stop()
        self.start()

    def kill(self):
        self._runner.kill()

    def stop(self):
        self._runner.stop()

    def _write_properties(self):
        host = self._runner.bind_host
        listeners = [f"{name}://{host}:{port}" for name, port in self._ports.items()]
        advertised = [f"{name}://{self.get_address(name)}" for name in self._ports]
        protocols = [f"{name}:{name}" for name in self._ports]
        properties = self.properties | {
            "listeners": ",".join([*listeners, f"CONTROLLER://{self.controller}"]),
            "advertised.listeners": ",".join(advertised),
            "listener.security.protocol.map": ",".join([*protocols, "CONTROLLER:PLAINTEXT"]),
            "log.dirs": self._runner.data_directory,
        }
        path = self.directory / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        return path

    def _is_serving(self):
        """Return whether ApiVersions gets a response. Docker opens a port before Kafka does."""
        try:
            with socket.create_connection(("127.0.0.1", self._ports["PLAINTEXT"]), 2) as connection:
                connection.sendall(struct.pack(">ihhih", 10, 18, 0, 1, -1))
                return bool(connection.recv(1))
        except OSError:
            return False
