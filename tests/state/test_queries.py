"""The query methods that connectors and the trainer depend on."""

from msgspec.structs import replace

from stream_alp.messages.commands import Erase
from stream_alp.messages.proposals import QueryProposal
from stream_alp.messages.records import Answer, Event
from stream_alp.settings import Teacher
from stream_alp.state import JournalState, apply_encoded_entries
from tests.harness import EngineHarness, generate_rows, to_example


def request_label(harness, event_id, task="shop"):
    proposal = QueryProposal(Event(event_id, task, f"text {event_id}"), harness.now, 1.0)
    [position] = harness.step([proposal]).request_positions
    return position


def test_open_requests_are_listed_by_position_and_by_teacher():
    harness = EngineHarness(teachers={"ana": Teacher(tasks=("a",)), "ben": Teacher(tasks=("b",))})
    first, second, third = (request_label(harness, i, task) for i, task in enumerate("aba"))
    request_log = harness.state.request_log
    assert [request.position for request in request_log.list_open_for("ana")] == [first, third]
    assert request_log.list_open_for(None) == []
    assert [request.position for request in request_log.list_open(first)] == [second, third]
    harness.step(labels=[Answer(harness.state.format_request_id(first), "ham")])
    assert request_log.find_oldest_open().position == second
    assert request_log.open_count == 2


def test_an_expired_request_needs_an_answer_until_it_has_a_reply_or_a_label():
    harness = EngineHarness(request_seconds=60.0)
    state = harness.state
    positions = _, skipped, answered = [request_label(harness, index) for index in range(3)]
    assert all(map(state.needs_answer, positions))
    harness.now += 120
    harness.step()
    assert state.request_log.open_count == 0
    harness.step(labels=[Answer(state.format_request_id(skipped), skip=True, teacher="ana")])
    harness.step(labels=[Answer(state.format_request_id(answered), "ham", teacher="ana")])
    harness.teach(generate_rows(1), "ana")
    assert list(map(state.needs_answer, positions)) == [True, False, False]
    assert [vote.label for vote in state.list_replies(skipped)] == [None]


def test_only_a_valid_later_position_is_a_future_request():
    request_ids = ["r-2", "r-1", "r-", "r-" + "9" * 5000]
    results = list(map(EngineHarness().state.is_future_request, request_ids))
    assert results == [True, False, False, False]


def test_training_batches_are_unaffected_by_later_entries():
    for batch_size, expected_sizes in (4, [4, 4, 2]), (10, [10]):
        harness = EngineHarness()
        harness.teach([replace(row, task="shop") for row in generate_rows(12)])
        expected = list(harness.state.iter_training_examples(2))
        batches = harness.state.iter_training_batches(2, batch_size)
        harness.execute_command(Erase, "shop")
        batches = list(batches)
        assert list(map(len, batches)) == expected_sizes
        assert [example for batch in batches for example in batch] == expected


def test_compacted_items_are_not_training_examples():
    harness, state = EngineHarness(), JournalState()
    harness.step(labels=[to_example(row) for row in generate_rows(3)])
    first_id, *other_ids = dict(harness.state.item_store.iter_with_ids())
    del harness.journal[first_id]
    apply_encoded_entries(state, harness.journal.values())
    assert [example.item_id for _, example, _ in state.iter_training_examples()] == other_ids
    assert list(map(len, state.iter_training_batches(0, 2))) == [1, 1]


def test_a_reporting_copy_keeps_its_items_and_totals():
    harness = EngineHarness()
    request_label(harness, 1)
    state = harness.state.copy_for_reporting()
    assert state.budget_usage.count_by_task(0.0) == {"shop": 1}
    request_label(harness, 2, "clinic")
    assert len(state.item_store) == state.request_log.open_count == 1
    assert state.budget_usage.count_requests(0.0) == 1
    assert state.budget_usage.count_by_task(0.0) == {"shop": 1}
