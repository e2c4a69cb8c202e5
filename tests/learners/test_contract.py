"""The `Learner` contract, for each of the papers' learners, alone and in a replay."""

import numpy as np
import pytest

from stream_alp.errors import InvalidSettingsError
from stream_alp.features import encode_features
from stream_alp.features.batch import Batch
from stream_alp.learners.registry import LEARNERS, create_learner
from stream_alp.messages.records import DatasetRow, Event
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings
from tests.learners.support import (
    create_batch,
    create_test_learner,
    generate_related_tasks,
    has_same_state,
    teach_rows,
)

NAMES = sorted(LEARNERS.keys() - {"mixture"})
TEACHERS = ("a", "b", "c")
VARIANTS = [(name, {}) for name in NAMES] + [
    ("selective-sampler", {"matrix_max": 8}),
    ("selective-sampler", {"form": "kernel", "matrix_max": 40, "gamma": 1.0}),
    ("multi-teacher", {"form": "kernel", "matrix_max": 40, "ask": "all"}),
]
for_each_variant = pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)


def create_examples(start, end):
    rng, stream = np.random.default_rng(0), list(generate_related_tasks(0, 200))
    xs = [dict(enumerate(x.tolist()), text=f"w{rng.integers(90)}") for x, _, _ in stream]
    signs = [y if rng.random() < 0.7 else 0 for _, _, y in stream]
    votes = [{name: int(rng.integers(2)) for name in TEACHERS if rng.random() < 0.5} for _ in xs]
    tasks = [task for _, task, _ in stream]
    return create_batch(xs[start:end], tasks[start:end]), signs[start:end], votes[start:end]


def list_scores(learner, batch):
    return [
        np.asarray(column).tolist() for column in learner.score(batch, np.random.default_rng(0))[:5]
    ]


@for_each_variant
def test_state_is_independent_of_batching_restoring_and_scoring(name, options):
    unsplit = create_test_learner(name, TEACHERS, **options)
    split = create_test_learner(name, TEACHERS, **options)
    teach_rows(unsplit, *create_examples(0, 200))
    for start, end in [(0, 0), (0, 1), (1, 2), (2, 37), (37, 120), (120, 200)]:
        teach_rows(split, *create_examples(start, end))
        list_scores(split, create_examples(0, 50)[0])
        state, split = split.get_state(), create_test_learner(name, TEACHERS, **options)
        for array in state.values():
            assert array.dtype != object
            array.flags.writeable = False
        split.set_state(state)
    assert has_same_state(unsplit.get_state(), split.get_state())
    assert list_scores(unsplit, create_examples(0, 200)[0]) == list_scores(
        split, create_examples(0, 200)[0]
    )
    assert list_scores(unsplit, create_batch([], [])) == [[]] * 5


@for_each_variant
@pytest.mark.parametrize("normalise", [True, False])
def test_extreme_events_keep_state_and_scores_finite(name, options, normalise):
    rng = np.random.default_rng(0)
    learner = create_test_learner(name, normalise=normalise, **options)
    extremes = [{}, {"a": 0}, {"a": 1e300, "b": -1e300}, {"a": 1e-45}, {"text": ""}, {"b": 1e18}]
    batch = create_batch(rng.choice(extremes, 300), rng.choice(["", "a", "é\0"], 300))
    teach_rows(learner, batch, rng.choice([-1, 0, 1], 300))
    assert all(np.isfinite(array).all() for array in learner.get_state().values())
    _, confidence, _, priority, _ = np.array(list_scores(learner, batch))
    assert ((confidence >= 0.5) & (confidence <= 1) & (priority >= 0) & (priority <= 1)).all()


@pytest.mark.parametrize("name", NAMES)
def test_embeddings_are_used_in_training(name):
    vectors = np.tile(np.float32([[1, 0], [0, 1]]), (20, 1))
    events = [Event("", "a", "the same words")] * 40
    batch, learner = Batch.from_events(events, vectors), create_test_learner(name)
    teach_rows(learner, batch, [1, -1] * 20)
    assert learner.predict(batch)[0].tolist() == [1, 0] * 20


@pytest.mark.parametrize("name", NAMES)
def test_invalid_settings_are_rejected_with_their_cause(name):
    with pytest.raises(
        InvalidSettingsError, match="no option 'normalize'; did you mean 'normalise'"
    ):
        create_test_learner(name, normalize=False)
    with pytest.raises(InvalidSettingsError, match="normalise"):
        create_test_learner(name, normalise=2.5)
    with pytest.raises(InvalidSettingsError, match="exactly 2 classes, got 3"):
        create_learner(Settings(learner=name, classes=("a", "b", "c")))


def generate_labeled_rows(count):
    for index, (x, task, y) in enumerate(generate_related_tasks(0, count)):
        features = encode_features(dict(enumerate(x.tolist())))
        votes = {"a": y > 0, "b": y > 0, "c": index % 2 == 0}
        yield DatasetRow(index, str(task), None, features, y > 0, votes)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("delay", [0, 20])
def test_replay_learns_within_the_budget(name, delay):
    plan = Plan(budget=0.3, delay=delay, use_teacher_votes=name == "multi-teacher")
    replay = Replay(Settings(learner=name), plan)
    list(replay.run([list(generate_labeled_rows(1000))]))
    assert 30 < replay.ledger.request_count <= 310
    assert replay.accuracy > 0.62


@pytest.mark.parametrize("name", ["peer-sum", "peer-one", "committee", "selective-sampler"])
def test_replay_with_full_budget_equals_the_papers_loop(name):
    replay = Replay(Settings(learner=name, audit=0), Plan(budget=1))
    reference = create_test_learner(name)
    rows, query_count, end = list(generate_labeled_rows(300)), 0, 0
    for step in replay.run([rows]):
        end, batch_scores = end + len(step.true_indices), step.scored.scores
        # Only a batch's last event may change the model.
        assert not ((batch_scores.priority > 0) | batch_scores.needs_sample)[:-1].any()
        last = rows[end - 1]
        if batch_scores.priority[-1] > 0:
            teach_rows(reference, Batch.from_events([last]), [1 if last.label else -1])
            query_count += 1
        elif batch_scores.needs_sample[-1]:
            teach_rows(reference, Batch.from_events([last]), [0])
    assert end == len(rows)
    assert replay.ledger.request_count == query_count
    assert has_same_state(
        replay.engine.models.serving.learner("default").get_state(), reference.get_state()
    )


def test_shampo_requests_one_label_per_round_in_a_replay():
    rows = list(generate_labeled_rows(500))
    for row in rows:
        row.task = str(row.id % 5)
    replay = Replay(Settings(learner="shampo", audit=0), Plan(budget=1))
    list(replay.run([rows]))
    assert replay.ledger.request_count == 100
