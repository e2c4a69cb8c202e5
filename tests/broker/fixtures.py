"""pytest fixtures for a real broker, which tests/conftest.py imports."""

import fcntl
import os
import uuid
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from filelock import FileLock

from tests.broker import Broker, BrokerUnavailableError


class SharedBroker(NamedTuple):
    bootstrap: str


def start_broker_or_skip(**options):
    """Return a broker that is not yet started. CI must never pass by skipping."""
    try:
        return Broker(**options)
    except BrokerUnavailableError as error:
        abort = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort(f"needs a real Kafka broker: {error}")


@pytest.fixture(scope="session")
def broker(tmp_path_factory, request):
    """One broker for all pytest workers. The first to need it starts it, and stops it last."""
    directory = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        directory = directory.parent
    address_path, lifecycle_lock = directory / "broker.address", FileLock(directory / "broker.lock")

    def wait_for_other_workers():
        fcntl.flock(usage_lock, fcntl.LOCK_UN)
        with lifecycle_lock:
            fcntl.flock(usage_lock, fcntl.LOCK_EX)
            fcntl.flock(usage_lock, fcntl.LOCK_UN)
            address_path.unlink()

    with (directory / "broker.usage").open("w") as usage_lock, ExitStack() as stack:
        with lifecycle_lock:
            if not address_path.exists():
                created = start_broker_or_skip()
                # Each check visits the partitions of every earlier test.
                created.properties["log.retention.check.interval.ms"] = 60_000
                created.properties["log.cleaner.backoff.ms"] = 60_000
                address_path.write_text(stack.enter_context(created).bootstrap)
                stack.callback(wait_for_other_workers)
            fcntl.flock(usage_lock, fcntl.LOCK_SH)
        yield SharedBroker(address_path.read_text())


@pytest.fixture(scope="module")
def private_broker():
    """For a module that stops its broker, searches its files or waits for its log cleaner."""
    with start_broker_or_skip() as started:
        yield started


@pytest.fixture
def app():
    """An app name that no other test on the broker has."""
    return f"test-{uuid.uuid4().hex[:8]}"
