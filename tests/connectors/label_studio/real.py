"""Runs the bridge's tests against a real server: python -m tests.connectors.label_studio.real

It is installed in a separate virtual environment, and listens on loopback with telemetry off.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
import venv
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from tests.connectors.label_studio.fake import TOKEN

RELEASE = "label-studio==1.23.2"
URL_VARIABLE = "REAL_LABEL_STUDIO"
USER, PASSWORD = "owner@example.com", "throwaway-password"
_START_TIMEOUT_SECONDS = 600
_NO_TELEMETRY = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


def install_server(directory):
    program = directory / "bin" / "label-studio"
    if not program.exists():
        print(f"Installing {RELEASE} in {directory}", file=sys.stderr)
        venv.create(directory, with_pip=True)
        pip = [directory / "bin" / "python", "-m", "pip"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", RELEASE], check=True)
    return program


@contextmanager
def run_server(program, data_directory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(program, "start", "--no-browser", "--data-dir", data_directory),
        *("--internal-host", "127.0.0.1", "--port", str(port)),
        *("--username", USER, "--password", PASSWORD),
        *("--user-token", TOKEN, "--enable-legacy-api-token"),
    ]
    directories = dict.fromkeys(
        ["LABEL_STUDIO_BASE_DATA_DIR", "XDG_CONFIG_HOME"], str(data_directory)
    )
    environment = os.environ | _NO_TELEMETRY | directories
    with (
        (data_directory / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            url = f"http://127.0.0.1:{port}"
            deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            while not _is_healthy(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log_tail = (data_directory / "log").read_text()[-3000:]
                    sys.exit(f"Label Studio did not start:\n{log_tail}")
                time.sleep(1)
            yield url
        finally:
            process.terminate()


def _is_healthy(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, help="keep the installation here for the next run")
    options, pytest_arguments = parser.parse_known_args()
    tests = [Path(__file__).with_name(name) for name in ("test_bridge.py", "real_page.py")]
    with TemporaryDirectory(prefix="label-studio-") as directory:
        program = install_server(options.venv or Path(directory, "venv"))
        with run_server(program, Path(directory)) as url:
            command = [sys.executable, "-m", "pytest", *tests, *pytest_arguments]
            return subprocess.run(command, env=os.environ | {URL_VARIABLE: url}).returncode


if __name__ == "__main__":
    sys.exit(main())
