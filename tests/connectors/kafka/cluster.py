"""Worker processes that run the command line, and the broker's view of their groups."""

import re
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

from kafka.errors import KafkaError

from tests.connectors.kafka.support import create_admin_client
from tests.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until


def build_command(kafka_config, name, *arguments):
    location = ["--bootstrap", kafka_config.bootstrap, "--app", kafka_config.app]
    program = [sys.executable, "-X", "faulthandler", "-m", "stream_alp_connectors"]
    return [*program, name, *map(str, arguments), *location, "--client", kafka_config.client]


def run_command(kafka_config, *arguments, **options):
    result = subprocess.run(
        build_command(kafka_config, *arguments), capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


class WorkerCluster:
    """Workers with identical flags. `workers` maps the identity that each claims to its process."""

    def __init__(self, kafka_config, directory):
        self.kafka_config = kafka_config
        self.directory = directory
        self.workers = {}
        self.admin = create_admin_client(kafka_config.bootstrap)
        self._processes = []
        self._log_indices = count()

    def __enter__(self):
        return self

    def __exit__(self, _, error, __):
        groups = error and self._describe_groups()
        for process in self._processes:
            # SIGABRT makes a worker print the stack of each thread.
            process.send_signal(signal.SIGABRT if error else signal.SIGKILL)
            process.send_signal(signal.SIGCONT)
            process.wait()
        if error:
            error.add_note(f"groups: {groups}\n{self.read_logs()}")
        self.admin.close()

    def start(self, worker_count=1, environment=None, *arguments):
        """Start workers, and wait until both groups include them. Return their identities."""
        spawned = [self._spawn(environment, arguments) for _ in range(worker_count)]
        started = {self._wait_for_identity(process, log): process for process, log in spawned}
        self.workers |= started
        self.wait_for_stable_groups()
        return list(started)

    def kill(self, name):
        process = self.workers.pop(name)
        process.kill()
        process.wait()

    def terminate(self, name):
        process = self.workers.pop(name)
        process.send_signal(signal.SIGTERM)
        assert process.wait(DEFAULT_TIMEOUT_SECONDS) == 0, f"{name} did not leave cleanly"
        assert name not in self.get_assignments("scorers"), f"{name} did not leave its group"

    def get_assignments(self, role):
        """Return the partitions of each member of group APP.ROLE, if the group is stable."""
        group = self.kafka_config.qualify_name(role)
        with suppress(KafkaError):
            description = self.admin.describe_groups([group])[group]
            if description["group_state"] == "Stable":
                return {
                    member["client_id"]: _get_partitions(member)
                    for member in description["members"]
                }
        return {}

    def find_coordinator(self):
        return next(
            (name for name, partitions in self.get_assignments("clerk").items() if partitions), None
        )

    def wait_for_stable_groups(self):
        def is_stable():
            for name, process in self.workers.items():
                assert process.poll() is None, f"{name} stopped:\n{self.read_logs()[-3000:]}"
            groups = self.get_assignments("scorers"), self.get_assignments("clerk")
            return all(group.keys() == self.workers.keys() for group in groups)

        wait_until(is_stable, "every worker to join both groups")

    def read_logs(self):
        return "".join(
            log.read_text()[-8000:] for log in sorted(self.directory.glob("worker-*.log"))
        )

    def _describe_groups(self):
        with suppress(KafkaError), create_admin_client(self.kafka_config.bootstrap) as admin:
            description = admin.describe_groups(
                list(map(self.kafka_config.qualify_name, ("scorers", "clerk")))
            )
            return {
                name: (group["group_state"], [member["member_id"] for member in group["members"]])
                for name, group in description.items()
            }
        return None

    def _spawn(self, environment, arguments):
        log = self.directory / f"worker-{next(self._log_indices):03}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(
                build_command(self.kafka_config, "run", *arguments),
                stdout=stream,
                stderr=stream,
                env=environment,
                cwd=self.directory,
            )
        self._processes.append(process)
        return process, log

    def _wait_for_identity(self, process, log):
        def find_announcement():
            assert process.poll() is None, log.read_text()
            return re.search(r"worker (\S+) is ready", log.read_text())

        # The first start on a machine compiles the kernels.
        return wait_until(find_announcement, "a worker to start", 3 * DEFAULT_TIMEOUT_SECONDS)[1]


def _get_partitions(member):
    assigned = (member["member_assignment"] or {}).get("assigned_partitions", [])
    return [partition for topic in assigned for partition in topic["partitions"]]
