"""Settings cannot make a process import code, or keep a service from being repaired."""

import sys

import pytest

from stream_alp_connectors.embedded import EmbeddedServiceClient, EmbeddedWorker
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.context import WorkerContext
from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import generate_rows, to_event

FACTORY = "own_factory:make"
EVENTS = encode_json_lines(generate_rows(5))


@pytest.fixture
def state_options(tmp_path, monkeypatch):
    (tmp_path / "own_factory.py").write_text("from river.naive_bayes import MultinomialNB as make")
    monkeypatch.syspath_prepend(tmp_path)
    run_cli("init", "--state", tmp_path / "state", "--classes", "ham,spam")
    yield "--state", tmp_path / "state"
    sys.modules.pop("own_factory", None)


def test_only_a_process_that_allows_a_factory_imports_it(state_options, tmp_path):
    assert (
        f"--allow-learner {FACTORY}"
        in run_cli("configure", *state_options, "--learner", f"river:{FACTORY}").err
    )
    run_cli("teach", *state_options, "-", stdin=EVENTS)
    run_cli("status", *state_options)
    assert (
        run_cli("export", *state_options, "--model", tmp_path / "model.zip", check=False).status
        == 1
    )
    rejected = run_cli(
        "run", *state_options, "--allow-learner", "own_factory:other", stdin=EVENTS, check=False
    )
    assert (rejected.status, f"--allow-learner {FACTORY}" in rejected.err) == (1, True)
    assert "own_factory" not in sys.modules
    assert (
        len(run_cli("run", *state_options, "--allow-learner", FACTORY, stdin=EVENTS).lines()) == 5
    )


def test_standard_library_function_is_rejected_and_not_called(state_options, tmp_path):
    option = f'learner_options.path="{tmp_path / "made"}"'
    result = run_cli(
        "configure", *state_options, "--learner", "river:os:mkdir", "--set", option, check=False
    )
    assert (result.status, (tmp_path / "made").exists()) == (1, False)


def test_configure_validates_a_factory_that_it_allows(state_options):
    learner = ("--learner", "river:own_factory:typo", "--allow-learner", "own_factory:typo")
    assert "cannot build" in run_cli("configure", *state_options, *learner, check=False).err
    assert run_cli("configure", *state_options).json()["learner"] == "mixture"


@pytest.mark.parametrize("has_earlier_model", [True, False])
def test_worker_survives_a_model_that_it_cannot_build(state_options, has_earlier_model):
    def configure_and_process(learner):
        run_cli("configure", *state_options, "--learner", learner)
        service.send_events(list(map(to_event, generate_rows(5))))
        while worker.process_queued_events() | worker.process_queued_events():
            pass

    if not has_earlier_model:
        run_cli("configure", *state_options, "--learner", "river:missing:make")
    predictions, context = [], WorkerContext(WorkerConfig(allowed_factories={"missing:make"}))
    with EmbeddedServiceClient(state_options[1], context.config) as service:
        worker = EmbeddedWorker(service, predictions.extend, context)
        configure_and_process("river:missing:make")
        assert "No module named 'missing'" in context.health.get_readiness_problem()
        assert len(predictions) == 5 * has_earlier_model
        configure_and_process("mixture")
        assert (context.health.get_readiness_problem(), len(predictions)) == (None, 10)
