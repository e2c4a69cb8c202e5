"""Resolves a local directory or a Hugging Face Hub name to an embedding model's files."""

import mmap
import os
import re
from collections.abc import Sequence
from hashlib import file_digest, sha256
from pathlib import Path
from typing import NamedTuple

from stream_alp.errors import InvalidSettingsError

# A longer HF_HUB_ETAG_TIMEOUT overflows in the HTTP client when it opens a connection.
_MAX_TIMEOUT_SECONDS = 2**31 // 1000
# The 8-bit model comes first: it takes half the time and a quarter of the download.
_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
TOKENIZER_FILE = "tokenizer.json"
# A large model keeps its weights beside the graph, in a file with this suffix.
_DATA_SUFFIX = "_data"
# A pin is REPOSITORY@COMMIT:FILE, or sha256@DIGEST:FILE for a directory.
_PINNED_SOURCE = re.compile(
    rf"(.+)#([\w./-]+)@([0-9a-f]+):({'|'.join(map(re.escape, _MODEL_FILES))})"
)

# The library reads this on import, and reports usage otherwise.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


class ModelFiles(NamedTuple):
    """The local paths of a model, and the pin that identifies its weights."""

    model: Path
    tokenizer: Path
    pin: str


def resolve_model_files(source: str) -> ModelFiles:
    """Return the files of `source`, `MODEL` or `MODEL#PIN`, downloading them if necessary.

    Raise `InvalidSettingsError` if they are unavailable or differ from the pin.
    """
    if (pinned := _PINNED_SOURCE.fullmatch(source)) is None:
        return (
            _find_in_directory(source, _MODEL_FILES) if is_path(source) else _fetch_from_hub(source)
        )
    model, repository, revision, file = pinned.groups()
    if repository != "sha256":
        return _fetch_first(model, [(repository, file)], revision)
    files = _find_in_directory(model, [file])
    if source != f"{model}#{files.pin}":
        raise InvalidSettingsError(
            f"the files in {model} are not those that the service pinned; restore them, or adopt "
            "them with `stream-alp configure --unset embedding_pin`"
        )
    return files


def is_absent(error: Exception) -> bool:
    """Return whether `error` is the Hub's 404 response."""
    return getattr(getattr(error, "response", None), "status_code", 0) == 404


def is_path(model: str) -> bool:
    """Return whether `model` names a local directory, and not a Hub repository."""
    return Path(model).is_dir() or Path(model).is_absolute() or model.startswith((".", "~"))


def _find_in_directory(model: str, file_names: Sequence[str]) -> ModelFiles:
    directory = Path(model).expanduser()
    for name in file_names:
        paths = [directory / name, directory / TOKENIZER_FILE, directory / f"{name}{_DATA_SUFFIX}"]
        if paths[0].is_file() and paths[1].is_file():
            digest = sha256(b"".join(_hash_file(path) for path in paths if path.is_file()))
            return ModelFiles(paths[0], paths[1], f"sha256@{digest.hexdigest()[:40]}:{name}")
    raise InvalidSettingsError(
        f"{model} must be a directory with {TOKENIZER_FILE} and {file_names[-1]}"
    )


def _hash_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file_digest(file, "sha256").digest()
    except OSError as error:
        raise InvalidSettingsError(f"cannot read the embedding model: {error}") from None


def _fetch_from_hub(model: str) -> ModelFiles:
    owner, _, name = model.rpartition("/")
    repositories = [model] if owner else []
    if owner in ("", "sentence-transformers"):
        # The ONNX conversions of the sentence-transformers models.
        repositories.append(f"Xenova/{name}")
    candidates = [(repository, file) for repository in repositories for file in _MODEL_FILES]
    return _fetch_first(model, candidates, None)


def _fetch_first(
    model: str, candidates: Sequence[tuple[str, str]], revision: str | None
) -> ModelFiles:
    """Return the first (repository, file) that exists. Try the cache before the network."""
    from huggingface_hub import constants, errors

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    cause = "no such model has an ONNX file"
    for offline in (True, False):
        for repository, file in candidates:
            try:
                return _fetch_files(repository, file, revision, offline)
            except errors.RepositoryNotFoundError:
                continue
            except ImportError:
                raise
            except Exception as error:  # The HTTP client's errors have no narrower base class.
                # Only a 404 may select another file, and so other weights.
                if not (offline or is_absent(error)):
                    cause = str(error).partition("\n")[0]
                    break
    raise InvalidSettingsError(
        f"cannot download an ONNX model named {model!r} from the Hugging Face Hub ({cause}):"
        " check the name and the network, or give a local directory"
    )


def _fetch_files(repository: str, file: str, revision: str | None, offline: bool) -> ModelFiles:
    from huggingface_hub import hf_hub_download

    def download(name: str, revision: str | None) -> Path:
        return Path(hf_hub_download(repository, name, revision=revision, local_files_only=offline))

    path = download(file, revision)
    # The cache directory of a commit's files is named after the commit.
    commit = path.parents[file.count("/")].name
    with path.open("rb") as graph, mmap.mmap(graph.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data.find(f"{path.name}{_DATA_SUFFIX}".encode()) >= 0:
            download(f"{file}{_DATA_SUFFIX}", commit)
    return ModelFiles(path, download(TOKENIZER_FILE, commit), f"{repository}@{commit}:{file}")
