import random

import pytest
from msgspec.structs import replace

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp.messages.class_index import ClassIndex, infer_classes
from stream_alp.messages.records import DatasetRow
from stream_alp.replay import Plan, Replay
from stream_alp.scoring.predictor import EVENTS_PER_SLICE
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from tests.harness import generate_rows


def run_replay(chunks, plan, **changes):
    replay = Replay(Settings(classes=CLASSES, **changes), plan)
    batches = [
        (replay.event_count, replay.ledger.request_count, batch) for batch in replay.run(chunks)
    ]
    return replay, batches


def list_predictions(batches):
    return [p for *_, batch in batches for p in batch.scored.build_predictions()]


def list_requested_ids(replay):
    state = replay.ledger
    return [state.build_request(r.position).id for r in state.request_log.iter_requests()]


@pytest.mark.parametrize("budget", [0, 0.01, 0.05, 0.3])
@pytest.mark.parametrize("delay", [0, 300])
def test_fractional_cap_always_holds_and_is_nearly_reached(budget, delay):
    rows = generate_rows(4000)
    replay, batches = run_replay([rows], Plan(budget, delay))
    assert all(requests <= budget * events + 10 for events, requests, _ in batches)
    assert 0.95 * budget * 4000 <= replay.ledger.request_count <= budget * 4000 + 10
    assert replay.ledger.labeled_count == replay.ledger.request_count
    assert [p.id for p in list_predictions(batches)] == [row.id for row in rows]
    # It holds too when each request is dated by its event.
    event_counts = sorted(int(name[1:]) + 1 for name in list_requested_ids(replay))
    assert all(
        count <= budget * event_count + 10 for count, event_count in enumerate(event_counts, 1)
    )


def test_unrequested_labels_do_not_affect_predictions():
    rows, rng = generate_rows(2000), random.Random(0)
    replay, batches = run_replay([rows], Plan())
    requested_ids = set(list_requested_ids(replay))
    relabeled = [
        r if r.id in requested_ids else replace(r, label=rng.choice(CLASSES)) for r in rows
    ]
    assert list_predictions(run_replay([relabeled], Plan())[1]) == list_predictions(batches)
    assert replay.accuracy > 0.8


def test_chunk_size_does_not_affect_predictions():
    rows = generate_rows(2500)
    chunks = [rows[first : first + 77] for first in range(0, len(rows), 77)]
    assert list_predictions(run_replay(chunks, Plan())[1]) == list_predictions(
        run_replay([rows], Plan())[1]
    )


def test_no_label_is_learned_before_the_delay():
    _, batches = run_replay([generate_rows(1000)], Plan(delay=500))
    probabilities = [p.probability for p in list_predictions(batches)]
    assert set(probabilities[:500]) == {0.5} != set(probabilities[600:])


def test_late_class_is_added_unless_classes_are_fixed():
    chunks = [
        generate_rows(1500),
        [replace(row, label="other") for row in generate_rows(50, seed=1)],
    ]
    replay, _ = run_replay(chunks, Plan())
    assert replay.confusion.sum(axis=1)[2] == 50
    with pytest.raises(StreamAlpError, match=r"'other'.*--classes"):
        run_replay(chunks, Plan(has_fixed_classes=True))


@pytest.mark.parametrize(
    "spellings",
    [(0, 1), ("-1", "+1"), ("No", "YES "), ("FALSE", "True"), ("0.0", "1,0"), ("n", "y")],
)
def test_boolean_spellings_map_to_the_same_two_classes(spellings):
    assert infer_classes(spellings) == (False, True)
    assert list(map(ClassIndex((False, True)).get_index, spellings)) == [0, 1]


def test_non_boolean_labels_keep_their_names():
    assert infer_classes(["Spam", "ham", "spam", "HAM "]) == ("ham", "spam")
    assert infer_classes([1, 0, -1]) == (-1, 0, 1)
    assert ClassIndex((1, 2)).get_index(0) is None


@pytest.mark.parametrize("options", [{"budget": -1}, {"budget": float("nan")}, {"delay": -1}])
def test_invalid_plan_error_names_the_parameter(options):
    [(name, value)] = options.items()
    with pytest.raises(InvalidSettingsError, match=f"{name} must be .* got {value}"):
        Plan(**options)


def test_rows_that_share_an_id_are_answered_with_their_own_labels():
    rows = [replace(row, id="same") for row in generate_rows(1000)]
    labels = {(row.task, row.text): row.label for row in rows}
    state = run_replay([rows], Plan())[0].ledger
    items = [item for item in state.item_store.iter_items() if item.label is not None]
    assert len(items) >= 50
    assert all(item.label == labels[item.event.task, item.event.text] for item in items)


@pytest.mark.parametrize("budget", [0, 0.001])
def test_a_batch_that_is_scored_in_slices_is_replayed(budget):
    rows = [DatasetRow(i, "t", f"word{i % 7} id{i}", label=i % 7) for i in range(6000)]
    replay = Replay(Settings(classes=tuple(range(7))), Plan(budget))
    sizes = [len(batch.true_indices) for batch in replay.run([rows])]
    assert max(sizes) > EVENTS_PER_SLICE
    assert sum(sizes) == len(rows)
    assert (replay.ledger.labeled_count > 0) == (budget > 0)
