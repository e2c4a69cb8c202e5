"""Loads a static embedding table from a local directory or the Hugging Face Hub."""

import os
from functools import lru_cache
from pathlib import Path

from stream_alp.errors import InvalidSettingsError
from stream_alp.features.static_table import StaticTable
from stream_alp.settings import DEFAULT_STATIC_MODEL
from stream_alp_connectors.embeddings.model2vec import convert_model
from stream_alp_connectors.embeddings.model_files import TOKENIZER_FILE, is_absent, is_path

# model2vec's layout, and that of sentence-transformers.
_WEIGHTS_FILES = ("model.safetensors", "0_StaticEmbedding/model.safetensors")
_HUB_TIMEOUT_SECONDS = 5


def load_static_table(model: str | os.PathLike[str] = DEFAULT_STATIC_MODEL) -> StaticTable:
    """Return the embedder of a model2vec `model`, which is a directory or a Hub name.

    Raise `InvalidSettingsError` if the model is unavailable, invalid or too large.
    """
    is_hub_name = isinstance(model, str) and not is_path(model)
    weights_file = (_fetch_from_hub if is_hub_name else _find_in_directory)(os.fspath(model))
    files = weights_file, weights_file.with_name(TOKENIZER_FILE)
    return _convert_once(files, tuple(file.stat().st_ctime_ns for file in files))


@lru_cache(maxsize=1)
def _convert_once(files: tuple[Path, Path], _change_times: tuple[int, ...]) -> StaticTable:
    return convert_model(*files)


def _find_in_directory(model: str) -> Path:
    for name in _WEIGHTS_FILES:
        path = Path(model).expanduser().absolute() / name
        if path.is_file() and path.with_name(TOKENIZER_FILE).is_file():
            return path
    raise InvalidSettingsError(
        f"{model} must be a directory with {TOKENIZER_FILE} and {_WEIGHTS_FILES[0]}"
    )


def _fetch_from_hub(model: str) -> Path:
    """Return the weights file, with the tokenizer beside it. Try the cache before the network."""
    cause = f"it has no {_WEIGHTS_FILES[0]}"
    for offline in (True, False):
        for name in _WEIGHTS_FILES:
            try:
                return _fetch_files(model, name, offline)
            except Exception as error:  # The HTTP client's errors have no narrower base class.
                if not (offline or is_absent(error)):
                    cause = str(error).partition("\n")[0]
                    break
    raise InvalidSettingsError(f"cannot download {model} from the Hugging Face Hub ({cause})")


def _fetch_files(model: str, weights_name: str, offline: bool) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    if not offline:
        # A download retries for long when there is no network. This request does not.
        get_hf_file_metadata(hf_hub_url(model, weights_name), timeout=_HUB_TIMEOUT_SECONDS)
    path = Path(hf_hub_download(model, weights_name, local_files_only=offline))
    # The cache directory of a commit's files is named after the commit.
    commit = path.parents[weights_name.count("/")].name
    tokenizer_name = Path(weights_name).with_name(TOKENIZER_FILE).as_posix()
    hf_hub_download(model, tokenizer_name, revision=commit, local_files_only=offline)
    return path
