"""Runs the CLI in this process, for speed, or in a subprocess."""

import io
import json
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from tempfile import TemporaryFile
from typing import NamedTuple
from unittest.mock import patch

from stream_alp.messages.records import encode
from stream_alp_connectors.cli import main

COMMAND = [sys.executable, "-m", "stream_alp_connectors"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run_cli(*arguments, stdin=b"", check=True):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch.object(sys, "argv", ["stream-alp", *map(str, arguments)]),
        TemporaryFile("w+") as stdin_file,
        patch.object(sys, "stdin", stdin_file),
        patch.object(signal, "signal"),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        stdin_file.buffer.write(stdin)
        stdin_file.seek(0)
        try:
            main()
        except SystemExit as system_exit:
            status = system_exit.code or 0
    result = Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert not check or status == 0, result.err
    return result


def start_cli(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes | options)


def encode_json_lines(records):
    return b"".join(encode(record) + b"\n" for record in records)
