"""Two ways to run Apache Kafka: its image through testcontainers, or its jars on the local Java."""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

# 4.3 and 4.4.0 can lose a commit marker when they restart (KAFKA-20734).
KAFKA_VERSION = os.environ.get("TEST_KAFKA_VERSION") or "4.2.2"
CLUSTER_ID = "c3RyZWFtLWFscC10ZXN0cw"
# The quick compiler and one collector thread leave the cores to the code under test.
JAVA_FLAGS = [
    "-Xmx1g",
    "-Xms256m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]


class BrokerUnavailableError(Exception):
    """This machine cannot run a broker; the message says what is missing."""


def build_java_commands(jars, properties):
    """Return the command that formats the storage, and the one that serves it."""
    java = ["java", *JAVA_FLAGS, "-cp", f"{jars}/*"]
    storage = ["kafka.tools.StorageTool", "format", "--cluster-id", CLUSTER_ID]
    return (
        [*java, *storage, "--ignore-formatted", "--config", str(properties)],
        [*java, "kafka.Kafka", str(properties)],
    )


class JarRunner:
    bind_host = "127.0.0.1"

    def __init__(self, directory):
        self.data_directory = directory / "data"
        self._log = directory / "broker.log"
        self._jars = resolve_jars()
        self._process = None

    def start(self, properties, ports):
        format_storage, serve = build_java_commands(self._jars, properties)
        with self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            if not self.data_directory.exists():
                subprocess.run(format_storage, **streams, check=False)
            self._process = subprocess.Popen(serve, **streams)

    def is_running(self):
        return self._process.poll() is None

    def read_logs(self):
        return self._log.read_text()

    def run_command(self, command):
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def kill(self):
        self._process.kill()
        self._process.wait()

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def remove(self):
        if self._process:
            self.kill()


class ContainerRunner:
    bind_host = "0.0.0.0"
    data_directory = "/tmp/kafka-data"

    def __init__(self, directory):
        self._directory = directory
        self._container = None

    def start(self, properties, ports):
        from testcontainers.core.container import DockerContainer

        if self._container:
            self._container.get_wrapped_container().start()
            return
        # The image runs as a user of its own, who must read the settings and certificates.
        self._directory.chmod(0o755)
        format_storage, serve = build_java_commands("/opt/kafka/libs", properties)
        script = f"{shlex.join(format_storage)} && exec {shlex.join(serve)}"
        container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}", command=["sh", "-c", script])
        container.with_volume_mapping(self._directory, str(self._directory))
        # `with_bind_ports` would publish them on every interface.
        container.ports.update({f"{port}/tcp": ("127.0.0.1", port) for port in ports})
        self._container = container.start()

    def is_running(self):
        container = self._container.get_wrapped_container()
        container.reload()
        return container.status != "exited"

    def read_logs(self):
        return b"".join(self._container.get_logs()).decode()

    def run_command(self, command):
        return self._container.exec(command).output.decode()

    def kill(self):
        self._container.get_wrapped_container().kill()

    def stop(self):
        self._container.get_wrapped_container().stop(timeout=120)

    def remove(self):
        if self._container:
            self._container.stop()


def choose_runner(directory, allows_container=True):
    runner_class = ContainerRunner if allows_container and is_docker_available() else JarRunner
    return runner_class(directory)


def is_docker_available():
    if "DOCKER_HOST" not in os.environ and not Path("/var/run/docker.sock").exists():
        return False
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def lock_cache(name):
    """Yield the download cache, while no other process holds the lock called `name`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stream-alp"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield cache


def resolve_jars():
    """Return the directory of Kafka's jars, which Maven fills once for each user."""
    if get_java_version() < 17:
        raise BrokerUnavailableError("without a container, it needs Java 17 or later on the PATH")
    with lock_cache("maven") as cache:
        if not (jars := cache / f"kafka-{KAFKA_VERSION}").exists():
            download_jars(jars)
    return jars


def download_jars(jars):
    if not shutil.which("mvn"):
        raise BrokerUnavailableError("without a container, it needs Maven (mvn) on the PATH")
    with tempfile.TemporaryDirectory(dir=jars.parent) as staging:
        fetched = Path(shutil.copy(Path(__file__).with_name("pom.xml"), staging)).with_name("jars")
        command = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DincludeScope=runtime"]
        command += [f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={fetched}"]
        maven = subprocess.run(command, cwd=staging, capture_output=True, text=True, check=False)
        if maven.returncode:
            raise BrokerUnavailableError(
                f"Maven could not fetch Kafka {KAFKA_VERSION}: {maven.stdout[:400]}"
            )
        fetched.rename(jars)


def get_java_version():
    if not shutil.which("java"):
        return 0
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True, check=False)
    match = re.search(r'version "(\d+)', banner.stderr)
    return int(match[1]) if match else 0
