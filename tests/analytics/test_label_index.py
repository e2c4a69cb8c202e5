import random

import numpy as np
import pytest
from msgspec import Raw

from stream_alp.analytics.label_index import LabelFilter, LabelIndex
from stream_alp.analytics.label_review import Assessment
from stream_alp.analytics.text_index import TextIndex, parse_terms
from stream_alp.messages.commands import ClassRenaming, EraseEvents, RenameClasses, Retract
from stream_alp.messages.records import CORRECTION_TEACHER, SubmittedExample
from tests.harness import EngineHarness

WORDS = ("Prize", "meeting", "STRASSE", "straße", "naïve", "李明")
TASKS = ("shop", "shop-2", "Clinic")
TEACHERS = ("ana", "ben", None, CORRECTION_TEACHER)


def scan_items(state, conditions):
    """The reference implementation of `LabelIndex.search`."""
    return {
        item_id
        for item_id, item in state.item_store.iter_with_ids()
        if all(x.casefold() in item.event.text.casefold() for x in conditions.text.split())
        and conditions.task in ("", item.event.task)
        and conditions.label in ("", item.label)
        and any(
            vote.label is not None
            and conditions.teacher in ("", vote.teacher)
            and (conditions.since or 0) <= vote.time < (conditions.until or 1e9)
            for vote in item.votes
        )
    }


def teach_text(harness, text, label="ham", teacher="ana", task="shop", **fields):
    example = SubmittedExample(text, task, text, label=label, teacher=teacher, **fields)
    harness.step(labels=[example], learn=False)


@pytest.mark.parametrize("seed", range(3))
def test_incremental_index_equals_a_scan(seed):
    rng, harness = random.Random(seed), EngineHarness()
    harness.now = 100.0
    index, match_count = LabelIndex(harness.state), 0
    for _ in range(200):
        harness.now += 1
        text, task, draw = " ".join(rng.sample(WORDS, 2)), rng.choice(TASKS), rng.random()
        if draw < 0.85:
            teach_text(harness, text, rng.choice(["ham", "spam"]), rng.choice(TEACHERS), task)
        elif draw < 0.95:
            ids = frozenset([text]) if draw < 0.93 else None
            harness.execute_command(EraseEvents, task, ids, learn=False)
        else:
            harness.execute_command(Retract, "ana", harness.now - 30, learn=False)
        if rng.random() < 0.5:
            index.update(harness.state)
            values = {"text": f"{text[1:4]} {rng.choice(WORDS)}", "task": rng.choice(TASKS[1:])}
            values |= {"label": "spam", "teacher": "ben"}
            values |= {"since": harness.now - 40, "until": harness.now - 5}
            conditions = LabelFilter(**dict(rng.sample(list(values.items()), rng.randrange(4))))
            expected = scan_items(harness.state, conditions)
            assert sorted(index.search(conditions)) == sorted(expected)
            match_count += len(expected)
    assert match_count > 500


def test_search_covers_phrases_features_and_parts_of_task_names():
    harness = EngineHarness()
    teach_text(harness, "win\n a prize", task="shop")
    teach_text(harness, "a prize to win", task="shop-2", features=Raw(b'{"city":"K\\u00f6ln"}'))
    index = LabelIndex(harness.state)
    for conditions, count in [
        (LabelFilter("win prize"), 2),
        (LabelFilter('"win a prize"'), 1),
        (LabelFilter('"city KÖLN"'), 1),
        (LabelFilter(task="shop"), 1),
        (LabelFilter(task="SHO"), 2),
        (LabelFilter(".*"), 0),
    ]:
        assert len(index.search(conditions)) == count, conditions


def test_renaming_is_followed_and_erased_text_is_dropped():
    harness = EngineHarness()
    for text, task in ("secret", "clinic"), ("b", "shop"), ("c", "shop"):
        teach_text(harness, text, task=task)
    index = LabelIndex(harness.state)
    harness.execute_command(EraseEvents, "clinic", learn=False)
    index.update(harness.state)
    contents = repr([vars(x) for x in vars(index).values() if hasattr(x, "__dict__")])
    assert [x in contents for x in ("shop", "secret", "clinic")] == [True, False, False]
    assert not harness.execute_command(RenameClasses, ClassRenaming(("ham",), "ok"), learn=False)
    index.update(harness.state)
    assert [len(index.search(LabelFilter(label=x))) for x in ("ham", "OK")] == [0, 2]


def test_suspect_leaves_the_ranking_when_its_label_changes_or_is_confirmed():
    harness = EngineHarness()
    for text in "abcd":
        teach_text(harness, text)
    index = LabelIndex(harness.state)
    a, b, c, d = index.list_unassessed().tolist()
    teach_text(harness, "d", "spam")
    index.update(harness.state)
    log_odds = {a: 1.0, b: 3.0, c: 2.0, d: 4.0}
    index.record_assessments([Assessment(x, "ham", "spam", y) for x, y in log_odds.items()])
    suspects, total = index.rank_suspects(LabelFilter(), 0, 2)
    assert ([x.item_id for x in suspects], total) == ([b, c], 3)
    teach_text(harness, "b", "ham", CORRECTION_TEACHER)
    teach_text(harness, "c", "spam")
    index.update(harness.state)
    assert index.rank_suspects(LabelFilter(), 0, 9) == ([(a, "spam", 1.0)], 1)
    assert index.list_unassessed().tolist() == [c, d]


def test_text_search_equals_the_substring_operator():
    rng, index = random.Random(0), TextIndex()
    texts = ["".join(rng.choices("abé", k=rng.randrange(9))) for _ in range(300)]
    for text in texts:
        index.append(text.upper())
    index.clear_rows(range(0, 300, 7))
    for _ in range(100):
        term = "".join(rng.choices("abé", k=rng.randrange(1, 6)))
        matches = index.filter_rows(np.ones(300, bool), parse_terms(term))
        assert matches.tolist() == [row % 7 > 0 and term in x for row, x in enumerate(texts)]
