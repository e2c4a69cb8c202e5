import pytest
from msgspec.structs import replace

from stream_alp.coordinator import OUTCOMES
from stream_alp.messages.records import Answer
from tests.harness import EngineHarness, generate_rows, has_same_state, to_example


@pytest.fixture
def open_request():
    harness = EngineHarness(audit=0, samples_per_hour=0)
    [request] = harness.score(generate_rows(1))
    return harness, request.request


def ingest_label(harness, label):
    [outcome] = harness.step(labels=[label]).outcome_counts.elements()
    assert outcome in OUTCOMES
    return outcome


def list_trained_labels(harness):
    return [example.label for _, example, _ in harness.state.iter_training_examples()]


def test_an_on_time_answer_is_normalized_and_learned(open_request):
    harness, request = open_request
    assert ingest_label(harness, Answer(request, " SPAM")) == "on_time"
    assert list_trained_labels(harness) == ["spam"]
    assert harness.state.request_log.open_count == 0


def test_a_late_answer_is_still_learned(open_request):
    harness, request = open_request
    harness.now += 10 * harness.state.settings.request_seconds
    harness.step()
    assert harness.state.request_log.open_count == 0
    assert ingest_label(harness, Answer(request, "spam")) == "late"
    assert list_trained_labels(harness) == ["spam"]


def test_a_repeat_is_not_learned_twice_even_in_one_step(open_request):
    harness, request = open_request
    assert harness.step(labels=[Answer(request, "ham")] * 2).outcome_counts == {
        "on_time": 1,
        "repeated": 1,
    }
    position = harness.state.position
    assert ingest_label(harness, Answer(request, "ham")) == "repeated"
    assert (list_trained_labels(harness), harness.state.position) == (["ham"], position)


def test_a_skip_closes_the_request_and_a_label_may_follow(open_request):
    harness, request = open_request
    assert ingest_label(harness, Answer(request, skip=True)) == "skipped"
    assert (list_trained_labels(harness), harness.state.request_log.open_count) == ([], 0)
    assert ingest_label(harness, Answer(request, "ham")) == "late"
    assert list_trained_labels(harness) == ["ham"]


def test_a_skip_withdraws_only_the_same_teachers_label(open_request):
    harness, request = open_request
    harness.step(labels=[Answer(request, "ham", teacher="ana")])
    assert ingest_label(harness, Answer(request, skip=True, teacher="ben")) == "skipped"
    assert list_trained_labels(harness) == ["ham"]
    assert ingest_label(harness, Answer(request, skip=True, teacher="ana")) == "corrected"
    assert list_trained_labels(harness) == []


def test_an_anonymous_skip_withdraws_no_label(open_request):
    harness, request = open_request
    harness.step(labels=[Answer(request, "ham")])
    assert ingest_label(harness, Answer(request, skip=True)) == "skipped"
    assert list_trained_labels(harness) == ["ham"]


def test_a_correction_equals_training_on_the_correct_answer():
    corrected, expected = EngineHarness(audit=0), EngineHarness(audit=0)
    for harness, first_label in ((corrected, "ham"), (expected, "spam")):
        [request] = harness.score(generate_rows(1))
        harness.step(labels=[Answer(request.request, first_label)])
        harness.teach(generate_rows(40, seed=1))
    assert not has_same_state(corrected.get_learner(), expected.get_learner())
    assert ingest_label(corrected, Answer(request.request, "spam")) == "corrected"
    assert has_same_state(corrected.get_learner(), expected.get_learner())


def test_conflicting_votes_give_one_example_with_the_majority_label(open_request):
    harness, request = open_request
    harness.step(labels=[Answer(request, "ham", teacher="ana")])
    assert ingest_label(harness, Answer(request, "spam", teacher="ben")) == "disagreed"
    harness.step(labels=[Answer(request, "spam", teacher="cy")])
    assert list_trained_labels(harness) == ["spam"]


@pytest.mark.parametrize("request_id", ["r-999", "other-3", "", "r-", "r-²", "r-" + "9" * 5000])
def test_an_unknown_request_is_rejected(open_request, request_id):
    result = open_request[0].step(labels=[Answer(request_id, "ham")])
    assert result.outcome_counts == {"unknown_request": 1}
    assert result.rejected_labels[0].reason == "unknown_request"


def test_an_unknown_class_is_rejected_and_the_request_stays_open(open_request):
    harness, request = open_request
    result = harness.step(labels=[Answer(request, "banana"), Answer(request)])
    assert result.outcome_counts == {"unknown_class": 1, "invalid": 1}
    assert "banana" in result.rejected_labels[0].detail
    assert harness.state.request_log.open_count == 1


def test_examples_are_identified_by_id_and_content():
    harness, [row] = EngineHarness(), generate_rows(1)
    duplicate = replace(row, id="duplicate")
    assert harness.teach([row, duplicate, row, duplicate]).outcome_counts == {
        "taught": 2,
        "repeated": 2,
    }
    other_label = "ham" if row.label == "spam" else "spam"
    assert ingest_label(harness, to_example(row, label=other_label)) == "corrected"
    assert list_trained_labels(harness) == [other_label, row.label]
    assert harness.state.request_count == 0


def test_an_example_of_a_requested_event_is_learned_before_the_answer(open_request):
    harness, request = open_request
    [row] = generate_rows(1)
    harness.teach([row])
    assert list_trained_labels(harness) == [row.label]
    assert ingest_label(harness, Answer(request, row.label)) == "repeated"
    assert (list_trained_labels(harness), harness.state.request_log.open_count) == ([row.label], 0)
