"""A temporary Apicurio Registry on loopback. It stores in memory, and serves Confluent's API."""

import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from tests.broker import BrokerUnavailableError, find_free_ports
from tests.broker.runners import get_java_version, lock_cache
from tests.waiting import wait_until

VERSION = "2.3.1.Final"
JAVA_FLAGS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


class SchemaRegistry:
    """A context manager. Raises BrokerUnavailableError without Java or Maven."""

    def __init__(self):
        self._jar = resolve_jar()
        [self._port] = find_free_ports(1)
        self.url = f"http://127.0.0.1:{self._port}/apis/ccompat/v6"

    def __enter__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="stream-alp-registry-")
        log_path = Path(self._temporary.name, "registry.log")
        listener = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self._port}"]
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(
                ["java", *JAVA_FLAGS, *listener, "-jar", self._jar],
                cwd=self._temporary.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(lambda: self._process.poll() is not None or self._is_serving())
            assert self._process.poll() is None, log_path.read_text()[-3000:]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        self._temporary.cleanup()

    @contextmanager
    def suspend(self):
        """Answer no request inside the block. A restart would lose the schemas."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def _is_serving(self):
        with suppress(httpx2.HTTPError):
            return httpx2.get(f"{self.url}/subjects").is_success
        return False


def resolve_jar():
    """Return the registry's jar, which Maven fetches once for each user."""
    if get_java_version() < 11:
        raise BrokerUnavailableError("Java 11 or later is not on the PATH")
    with lock_cache("maven") as cache:
        if not (directory := cache / f"apicurio-{VERSION}").exists():
            fetch_release(directory)
    return directory / f"apicurio-registry-app-{VERSION}-runner.jar"


def fetch_release(directory):
    if not shutil.which("mvn"):
        raise BrokerUnavailableError("Maven (mvn) is not on the PATH")
    with tempfile.TemporaryDirectory(dir=directory.parent) as staging:
        artifact = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        command = ["mvn", "-q", "-B", "dependency:copy", f"-Dartifact={artifact}"]
        command += [f"-DoutputDirectory={staging}"]
        maven = subprocess.run(command, cwd=staging, capture_output=True, text=True)
        if maven.returncode:
            raise BrokerUnavailableError(f"Maven could not fetch {artifact}: {maven.stdout:.400}")
        shutil.unpack_archive(next(Path(staging).glob("*.tar.gz")), Path(staging, "app"))
        Path(staging, "app").rename(directory)
