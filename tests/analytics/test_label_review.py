import random

from stream_alp.analytics.label_index import LabelFilter, LabelIndex
from stream_alp.analytics.label_review import ReviewWindow
from stream_alp.features.embedding import reject_embedder
from stream_alp.journal import LabelResolved, create_entry
from stream_alp.messages.records import SubmittedExample
from stream_alp.state import apply_entry
from tests.harness import EngineHarness, generate_rows, to_example


def test_flipped_labels_rank_first_in_every_window():
    harness, rows = EngineHarness(learner="peer-sum"), generate_rows(1500)
    flipped_ids = {row.id for row in random.Random(0).sample(rows, 60)}
    opposite = {"ham": "spam", "spam": "ham"}
    examples = [
        to_example(x, label=opposite[x.label] if x.id in flipped_ids else None) for x in rows
    ]
    harness.step(labels=examples, learn=False)
    state, index = harness.state, LabelIndex(harness.state)
    for expected_count in (1500, 600):
        assert len(index.list_unassessed()) == expected_count
        item_id = int(index.list_unassessed()[-1])
        window = ReviewWindow(state, item_id, max_size=900)
        index.record_assessments(window.assess_labels(reject_embedder))
    assert len(index.list_unassessed()) == 0
    suspects, _ = index.rank_suspects(LabelFilter(), 0, 40)
    items = [state.item_store.get(x.item_id) for x in suspects]
    assert sum(item.event.id in flipped_ids for item in items) >= 20
    assert [x.suggested_label for x in suspects] == [opposite[item.label] for item in items]
    assert (
        ReviewWindow(state, item_id).assess_labels(reject_embedder, should_stop=lambda: True) == []
    )


def test_label_is_assessed_while_its_training_example_is_outdated():
    harness = EngineHarness()
    harness.step(labels=list(map(to_example, generate_rows(5))), learn=False)
    state = harness.state
    item_id, item = next(state.item_store.iter_with_ids())
    label = "ham" if item.label == "spam" else "spam"
    apply_entry(state, create_entry(state.position + 1, 0.0, LabelResolved(item_id, label, True)))
    index = LabelIndex(state)
    index.record_assessments(ReviewWindow(state, item_id).assess_labels(reject_embedder))
    assert len(index.list_unassessed()) == 0


def test_group_with_few_labels_has_no_suspects():
    harness = EngineHarness(groups={"desk": ("desk",)}, group_classes={"desk": (1, 2, 3)})
    examples = [SubmittedExample(n, "desk", "same", label=1 + (n == 5)) for n in range(10)]
    harness.step(labels=examples, learn=False)
    window = ReviewWindow(harness.state, int(LabelIndex(harness.state).list_unassessed()[-1]))
    assert [x.log_odds for x in window.assess_labels(reject_embedder)] == [0] * 10
