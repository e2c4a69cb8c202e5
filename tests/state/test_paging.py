import random
from copy import copy

import pytest
from msgspec.structs import replace

from stream_alp.coordinator.corrections import get_correction_interval
from stream_alp.messages.commands import Erase, EraseEvents, Retract
from stream_alp.state import JournalState, apply_encoded_entries
from stream_alp.state.base import list_blob_tables, share_blobs
from stream_alp.state.hash_index import HashIndex
from stream_alp.state.paged_dict import PagedDict
from tests.harness import EngineHarness, describe_state, generate_rows, has_same_state, to_example


class PagedTexts(PagedDict[str]):
    row_type = str


@pytest.mark.parametrize("seed", range(20))
def test_a_paged_dict_behaves_like_a_dict_and_its_copies_are_independent(seed):
    rng = random.Random(seed)
    paged, expected, next_key, copies = PagedTexts(_span=rng.choice([1, 3, 16])), {}, 0, []
    for step in range(300):
        key, text = rng.choice([*expected, None]), f"line\n{step}\r\u2028"
        match rng.choice(["add", "add", "update", "remove", "seal", "copy"]):
            case "add":
                paged.add(next_key, text)
                expected[next_key] = text
                next_key += rng.randint(1, 4)
            case "update" if key is not None:
                paged.update(key, text)
                expected[key] = text
            case "remove" if key is not None:
                paged.remove(key)
                del expected[key]
            case "seal":
                paged.seal(next_key - rng.randrange(10))
            case "copy":
                copies.append((copy(paged), expected.copy()))
    assert list_blob_tables(paged)[0]
    for actual, rows in (*copies, (paged, expected)):
        assert list(actual.iter_items()) == list(rows.items())
        assert list(actual.iter_reversed()) == list(reversed(rows.items()))
        assert len(actual) == len(rows)
        assert actual.find_many(range(next_key)) == list(map(rows.get, range(next_key)))
        for key in range(next_key):
            assert (key in actual, actual.find(key)) == (key in rows, rows.get(key))


@pytest.mark.parametrize("seed", range(5))
def test_a_hash_index_finds_each_key_s_ids_newest_first(seed):
    rng, index, keys = random.Random(seed), HashIndex(), {}
    for item_id in range(2**33, 2**33 + 1500):
        index.add(keys.setdefault(item_id, str(rng.randrange(200))), item_id)
        if rng.random() < 0.1:
            index.seal()
        if rng.random() < 0.01:
            index.remove(removed := set(rng.sample(sorted(keys), len(keys) // 10)))
            keys = {i: key for i, key in keys.items() if i not in removed}
    for key in map(str, range(210)):
        assert list(index.iter_candidates(key)) == [i for i in reversed(keys) if keys[i] == key]


def test_a_large_service_defers_corrections_and_every_replica_agrees():
    harness, rows = EngineHarness(learner="independent"), generate_rows(10_100)
    harness.teach(rows, "ben")
    spam = [row for row in rows if row.label == "spam"]
    interval = get_correction_interval(harness.state)

    def correct(row, seconds):
        """Return whether the models were rebuilt."""
        learner = harness.get_learner()
        harness.now += seconds
        harness.step(labels=[to_example(row, "ben", "ham")])
        [(_, item)] = harness.state.item_store.iter_event_items(row.task, str(row.id))
        assert item.label == "ham"
        return harness.get_learner() is not learner

    assert [correct(row, interval / 2.5) for row in spam[:5]] == [True, False, False, True, False]
    replica = harness.replay_journal()
    assert has_same_state(replica.models.serving.learner("default"), harness.get_learner())
    harness.now += interval
    harness.step()
    assert all(x.label == item.label for _, x, item in harness.state.iter_training_examples())

    assert not correct(spam[5], 0.1)
    harness.execute_command(Erase, rows[0].task, learn=False)
    assert describe_state(harness.state) == describe_state(harness.replay_journal().state)
    harness.execute_command(Retract, teacher="ben", learn=False)
    harness.now += interval
    harness.step()
    assert not list(harness.state.iter_training_examples())


def create_paged_state(harness, page_span=4):
    state = JournalState.create(page_span)
    apply_encoded_entries(state, harness.journal.values())
    return state


def test_a_search_by_task_or_teacher_finds_the_same_items_in_compressed_pages():
    harness, names = EngineHarness(learner="independent"), ["", 'a"\\b', "é\u2028", "ana"]
    rng = random.Random(0)
    rows = [replace(row, task=rng.choice(names)) for row in generate_rows(60)]
    # The later votes change pages that are already compressed.
    for row in rows + rng.sample(rows, 10):
        harness.teach([row], rng.choice(names))
    state, expected = create_paged_state(harness), harness.state
    assert state.item_store.overlap_count == sum(len(x.votes) > 1 for x in harness.list_items()) > 0
    for name in names:
        erasure = EraseEvents("erase", name)
        assert state.find_items_to_erase(erasure) == expected.find_items_to_erase(erasure) != []
        conditions = name or None, None, None
        assert list(state.find_votes(*conditions)) == list(expected.find_votes(*conditions)) != []


def test_a_state_shares_only_the_equal_pages_of_one_that_lags():
    harness = EngineHarness(learner="independent")
    harness.teach(rows := generate_rows(60))
    source = create_paged_state(harness)
    harness.execute_command(EraseEvents, rows[1].task, frozenset([str(rows[1].id)]))
    share_blobs(state := create_paged_state(harness), source)
    assert state == create_paged_state(harness)
    pages, source_pages = (list_blob_tables(x)[0] for x in (state, source))
    assert [key for key in pages if pages[key] is not source_pages.get(key, pages[key])] == [1]
