"""Compiles a registry's Protobuf schemas to descriptors, with protoc."""

import base64
import subprocess
import sys
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from google.type import date_pb2

from stream_alp_connectors.serialization.config import RegistryUnavailableError
from stream_alp_connectors.serialization.schema_registry import Schema

ROOT_FILE_NAME = "stream_alp_root.proto"
_TIMEOUT_SECONDS = 20.0
# Confluent's registry has these built in. protoc adds `google/protobuf` itself.
_BUILT_IN_PATHS = (
    f"google/type={Path(date_pb2.__file__).parent}",
    str(Path(__file__).with_name("protos")),
)


def compile_schema(schema: Schema) -> list[FileDescriptorProto]:
    """Return the descriptors of `schema`'s imports, and then its own, called `ROOT_FILE_NAME`.

    Raises ValueError for an invalid schema, and RegistryUnavailableError if protoc cannot run.
    """
    try:
        with TemporaryDirectory(prefix="stream-alp-proto-") as name:
            directory = Path(name)
            _write_files(schema.references | {ROOT_FILE_NAME: schema.text}, directory)
            command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports"]
            command += ["--descriptor_set_in=input.bin", "--descriptor_set_out=output.bin"]
            command += [f"--proto_path={path}" for path in ("sources", *_BUILT_IN_PATHS)]
            result = subprocess.run(
                [*command, ROOT_FILE_NAME],
                cwd=directory,
                capture_output=True,
                text=True,
                timeout=_TIMEOUT_SECONDS,
            )
            if result.returncode == 0:
                output = (directory / "output.bin").read_bytes()
                return list(FileDescriptorSet.FromString(output).file)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RegistryUnavailableError(f"cannot run protoc: {error}") from None
    # protoc names the file of each error in a schema. Any other failure is this machine's.
    if ".proto:" in result.stderr:
        raise ValueError(result.stderr.strip())
    raise RegistryUnavailableError(f"cannot run protoc: {result.stderr[-300:]}")


def _write_files(texts: dict[str, str], directory: Path) -> None:
    """Write `.proto` source under `sources`, and base64 descriptors to `input.bin`."""
    descriptors = FileDescriptorSet()
    (directory / "sources").mkdir()
    for name, text in texts.items():
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise ValueError(f"the reference {name!r} is not a relative path")
        try:
            # Confluent's Python client registers this form, and Apicurio returns it unchanged.
            descriptor = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        except (ValueError, DecodeError):
            path = directory / "sources" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        else:
            descriptor.name = name
            descriptors.file.append(descriptor)
    (directory / "input.bin").write_bytes(descriptors.SerializeToString())
