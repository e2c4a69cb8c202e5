"""Installs the project outside its checkout and uses it: `python -m tests.install [PYTHON]`.

It installs the last commit with no extra and with each extra alone, from a wheel and from a git
URL. It needs `uv` and a broker, and downloads the dependencies, so it is not part of `make test`.
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.request import Request, urlopen
from zipfile import ZipFile

from kafka import KafkaProducer
from pyarrow import parquet
from pyarrow.json import read_json

from tests.broker import Broker
from tests.connectors.serialization.support import create_record_schema, frame

ROOT = Path(__file__).parents[2]
REPOSITORY = f"git+{ROOT.as_uri()}"
# For each format, a schema and a record whose `text` is "hi". The index is the schema's id.
SCHEMAS = {
    "avro": (json.dumps(create_record_schema("Mail", text="string")), b"\4hi"),
    "protobuf": ('syntax = "proto3"; message Mail { string text = 1; }', b"\0\n\2hi"),
}
PREVIEW = "preview --bootstrap {bootstrap} --schema-registry-url {registry}"
# Each command needs its extra and no other, and then prints the text.
COMMANDS_BY_EXTRA = {
    None: {
        "demo": "Balanced accuracy",
        "replay m.jsonl --report report.html --json": '"events":500',
        "teach --state inbox m.jsonl": "Read 500 rows",
        "run --state inbox m.jsonl": "event_ref",
        "explain --state inbox m.jsonl": "(total)",
        "export --state inbox --model model.zip": "",
        "status --bootstrap {bootstrap} --app avro": "Events",
    },
    "fast": {"status --bootstrap {bootstrap} --app avro --client confluent-kafka": "Events"},
    "parquet": {"replay m.parquet --json": '"events":500'},
    "embeddings": {"replay m.jsonl --features embeddings --json": '"events":500'},
    "registry": {f"{PREVIEW} --app {x} --value-format {x} --text text": '"hi"' for x in SCHEMAS},
    "web": {},
}
# For each server of the `web` extra: a path, a body to post, and a text in the response.
SERVERS = {
    "label --demo --port 0": ("main.js", None, b"import"),
    "serve --state inbox --port 0": (
        "v1/predict",
        b'{"id": 1, "task": "a", "text": "hi"}',
        b"event_ref",
    ),
}


class Installation:
    """One virtual environment serves every case, so that they share the compiled kernels."""

    def __init__(self, python, directory, **addresses):
        self.directory, self._addresses = directory, addresses
        self.run_process("uv", "venv", "--python", python)

    def run_process(self, *command, check=True):
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        assert not check or result.returncode == 0, (command, result.stderr)
        return result

    def install(self, source, extra=None):
        """Also remove every package that `extra` does not need."""
        requirement = f"stream-alp{f'[{extra}]' if extra else ''} @ {source}"
        self.run_process("uv", "pip", "install", "--exact", "--python", ".venv", requirement)

    def build_command(self, arguments):
        program = self.directory / ".venv/bin/stream-alp"
        return [program, *arguments.format(**self._addresses).split()]

    def run(self, arguments, check=True):
        return self.run_process(*self.build_command(arguments), check=check)

    def check_extra(self, extra):
        for arguments, expected in COMMANDS_BY_EXTRA[extra].items():
            assert expected in self.run(arguments).stdout, arguments
        for arguments in SERVERS if extra == "web" else ():
            self._check_server(arguments, *SERVERS[arguments])

    def check_missing_extra(self, extra):
        for arguments in SERVERS if extra == "web" else COMMANDS_BY_EXTRA[extra]:
            error = self.run(arguments, check=False).stderr
            assert re.fullmatch(rf"(INFO .*\n)*Error: .*\[{extra}\].*\n", error), (arguments, error)

    def _check_server(self, arguments, path, body, expected):
        command = self.build_command(arguments)
        with subprocess.Popen(command, cwd=self.directory, stdout=subprocess.PIPE) as server:
            try:
                url = server.stdout.readline().decode().strip() + path
                request = Request(url, body, {"Content-Type": "application/json"})
                assert expected in urlopen(request).read(), arguments
            finally:
                server.terminate()


@contextmanager
def serve_schemas(directory):
    """Yield the URL of a registry that has `SCHEMAS`."""
    (schema_directory := directory / "schemas/ids").mkdir(parents=True)
    for schema_id, (name, (schema, _)) in enumerate(SCHEMAS.items()):
        response = json.dumps({"schemaType": name.upper(), "schema": schema})
        (schema_directory / str(schema_id)).write_text(response)
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def build_wheel(installation):
    """Return the wheel's URL, once it is known to hold every file of the packages."""
    installation.run_process("git", "clone", ROOT, "clone")
    installation.run_process("uv", "build", "clone", "--out-dir", "dist")
    [wheel] = installation.directory.glob("dist/*.whl")
    listing = installation.run_process("git", "-C", "clone", "ls-files", "stream_alp", "connectors")
    expected = {path.removeprefix("connectors/") for path in listing.stdout.splitlines()}
    missing = expected - set(ZipFile(wheel).namelist())
    assert not missing, missing
    return wheel.as_uri()


def create_inputs(installation, bootstrap):
    path = installation.directory / "m.jsonl"
    path.write_text(installation.run("generate --events 500").stdout)
    parquet.write_table(read_json(path), path.with_suffix(".parquet"))
    installation.run("init --state inbox --classes ham,spam")
    for schema_id, (name, (_, payload)) in enumerate(SCHEMAS.items()):
        installation.run(f"init --bootstrap {bootstrap} --app {name} --features words")
        producer = KafkaProducer(bootstrap_servers=bootstrap)
        producer.send(f"{name}.events", frame(schema_id, payload)).get()
        producer.close()


def main(python, directory):
    with Broker() as broker, serve_schemas(directory) as url:
        installation = Installation(python, directory, bootstrap=broker.bootstrap, registry=url)
        wheel = build_wheel(installation)
        installation.install(wheel)
        create_inputs(installation, broker.bootstrap)
        for extra in filter(None, COMMANDS_BY_EXTRA):
            installation.check_missing_extra(extra)
        for name, source in ("wheel", wheel), ("git URL", REPOSITORY):
            for extra in COMMANDS_BY_EXTRA:
                installation.install(source, extra)
                installation.check_extra(extra)
                print(f"{name}, {extra or 'no extra'}: ok", flush=True)


with tempfile.TemporaryDirectory() as directory:
    main(sys.argv[1] if sys.argv[1:] else sys.executable, Path(directory))
