import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import errors

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors import connect
from stream_alp_connectors.embeddings import DEFAULT_MODEL, load_embedder
from stream_alp_connectors.embeddings.cache import CachingEmbedder
from stream_alp_connectors.embeddings.model_files import resolve_model_files
from stream_alp_connectors.embeddings.onnx import OnnxEmbedder, load_onnx_embedder
from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import EngineHarness, generate_rows

TEXTS = [
    "my flight was cancelled",
    "they called off the plane",
    "I love pancakes",
    "",
    "x " * 99_999,
]


@pytest.fixture(autouse=True)
def clear_embedder_cache():
    load_onnx_embedder.cache_clear()


@pytest.fixture(scope="module")
def model_directory(hub_access):
    try:
        tokenizer = resolve_model_files(DEFAULT_MODEL).tokenizer
    except InvalidSettingsError as error:
        if "CI" in os.environ:
            raise
        pytest.skip(str(error))
    return str(tokenizer.parent)


def test_embeddings_have_unit_norm_and_reflect_similarity(model_directory):
    embeddings = load_embedder(model_directory)([*TEXTS, "half an emoji \ud83d"])
    assert (embeddings.shape, embeddings.dtype) == ((6, 384), np.float32)
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx(1, abs=1e-5)
    assert embeddings[0] @ embeddings[1] > embeddings[0] @ embeddings[2] + 0.3
    assert load_embedder(model_directory)([]).shape == (0, 384)


@pytest.mark.parametrize("name", [DEFAULT_MODEL, "all-MiniLM-L6-v2"])
def test_embedding_is_independent_of_batch_and_model_alias(model_directory, name):
    embed = load_embedder(model_directory)
    assert np.array_equal(load_embedder(name)(TEXTS), np.vstack([embed([text]) for text in TEXTS]))


def test_cache_evicts_the_least_recently_used_text():
    computed_texts = []

    def embed_code_points(texts):
        computed_texts.extend(texts)
        return np.array([[ord(text)] for text in texts], np.float32)

    embed = CachingEmbedder(embed_code_points, capacity=2)
    for batch in (["a", "a"], ["b"], ["a"], ["c"], ["a"], ["b"]):
        assert embed(batch).tolist() == [[ord(text)] for text in batch]
    assert computed_texts == ["a", "b", "c", "b"]


def test_embedder_is_thread_safe(model_directory):
    embed, texts = CachingEmbedder(OnnxEmbedder(model_directory), capacity=3), list("abcdefgh")
    expected = embed(texts)
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(actual, expected) for actual in pool.map(embed, [texts] * 20))


def test_invalid_model_directory_is_rejected(tmp_path):
    with pytest.raises(InvalidSettingsError, match=r"tokenizer\.json and model\.onnx"):
        load_embedder(str(tmp_path))
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("junk")
    with pytest.raises(InvalidSettingsError, match="not a usable embedding model"):
        load_embedder(str(tmp_path))


def test_missing_extra_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InvalidSettingsError, match=r"stream-alp\[embeddings\]"):
        load_embedder()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A mock of `hf_hub_download` with an empty cache. Each file is bytes, or an HTTP status."""
    mock = SimpleNamespace(head="a1", files={}, downloads=[])

    def download(repository, name, revision, local_files_only):
        if local_files_only:
            raise errors.LocalEntryNotFoundError(name)
        commit = revision or mock.head
        if isinstance(content := mock.files.get(name, 404), int):
            error = OSError(f"status {content}")
            error.response = SimpleNamespace(status_code=content)
            raise error
        mock.downloads.append((commit, name))
        path = tmp_path / commit / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return str(path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    mock.files = {"tokenizer.json": b"{}", "onnx/model.onnx": b"graph"}
    return mock


def test_a_transient_hub_error_does_not_select_other_weights(hub):
    assert resolve_model_files("owner/name").pin == "owner/name@a1:onnx/model.onnx"
    hub.files["onnx/model_quantized.onnx"] = 503
    with pytest.raises(InvalidSettingsError, match="status 503"):
        resolve_model_files("owner/name")


def test_a_pin_selects_its_revision_and_file_with_external_data(hub):
    hub.files |= {"onnx/model.onnx": b"see model.onnx_data", "onnx/model.onnx_data": b"weights"}
    pin = resolve_model_files("owner/name").pin
    hub.head, hub.files["onnx/model_quantized.onnx"], hub.downloads = "b2", b"newer", []
    resolve_model_files(f"owner/name#{pin}")
    names = ["onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"]
    assert hub.downloads == [("a1", name) for name in names]


def test_a_service_pins_its_model_in_a_version_1_entry(model_directory, tmp_path):
    for _ in range(2):
        run_cli("init", "--state", tmp_path, "--features", "embeddings")
    pin = run_cli("configure", "--state", tmp_path).json()["embedding_pin"]
    assert pin == f"{DEFAULT_MODEL}@{Path(model_directory).name}:onnx/model_quantized.onnx"
    with connect(tmp_path) as service:
        [[version, _, _, payload]] = map(json.loads, service.store.read_entries_after(0))
    assert (version, payload["embedding_pin"]) == (1, pin)
    assert "embedding_pin" not in payload["settings"]


def test_an_unpinned_service_is_pinned_when_it_next_embeds(model_directory):
    harness = EngineHarness(load_embedder, features="embeddings", embedding_model=model_directory)
    harness.teach(generate_rows(2))
    assert harness.replay_journal().state.settings.embedding_pin.startswith("sha256@")


def test_changed_files_block_scoring_but_not_labels_or_repinning(model_directory, tmp_path):
    model, state = (
        shutil.copytree(model_directory, tmp_path / "model"),
        ("--state", tmp_path / "state"),
    )
    run_cli(
        "init",
        *state,
        "--classes",
        "ham,spam",
        "--features",
        "embeddings",
        "--embedding-model",
        model,
    )
    with (model / "tokenizer.json").open("a") as tokenizer:
        tokenizer.write("\n")
    load_onnx_embedder.cache_clear()
    events = encode_json_lines(generate_rows(3))
    assert (
        "not those that the service pinned" in run_cli("run", *state, stdin=events, check=False).err
    )
    run_cli("teach", *state, "-", stdin=events)
    run_cli("configure", *state, "--unset", "embedding_pin")
    assert len(run_cli("run", *state, stdin=events).lines()) == 3
    assert run_cli("status", *state, "--json").json()["learned"] == 3


def test_telemetry_is_disabled_before_the_libraries_are_imported():
    program = (
        "import os, sys, stream_alp_connectors.embeddings\n"
        "assert 'onnxruntime' not in sys.modules and os.environ['ORT_DISABLE_TELEMETRY'] == '1'\n"
        "from huggingface_hub import constants\n"
        "assert constants.HF_HUB_DISABLE_TELEMETRY"
    )
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
