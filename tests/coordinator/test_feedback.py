import pytest

from stream_alp import journal
from stream_alp.coordinator.feedback import FoundEvent, ResolvedFeedback
from stream_alp.messages.commands import Configure, EraseEvents
from stream_alp.messages.records import Event, Feedback
from stream_alp.settings import Settings
from stream_alp.state import JournalState, apply_entry
from stream_alp.state.clock import DAY
from tests.harness import EngineHarness


def is_rejected(harness, task, event_id, time):
    found = FoundEvent(Event(event_id, task, "text"), time)
    label = ResolvedFeedback(Feedback(event_ref="unused", label="ham"), found)
    return bool(harness.step(labels=[label]).rejected_labels)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"task": "leaver"}, [True, True, False, False]),
        (
            {"task": "leaver", "ids": frozenset(map(str, range(7, 30_000)))},
            [True, False, False, False],
        ),
        ({"task": "leaver", "ids": frozenset()}, [False] * 4),
        ({"before": 1e12}, [True, True, True, False]),
        ({"before": -1.0}, [False] * 4),
    ],
)
def test_erasure_covers_earlier_copies_and_stores_no_name(conditions, expected):
    harness = EngineHarness()
    before = harness.now
    harness.step([EraseEvents("erase", **conditions)])
    assert not any(b"leaver" in entry for entry in harness.journal.values())
    copies = ("leaver", 7, before), ("leaver", 6, before), ("a", 7, before)
    copies += (("leaver", 7, harness.now + 1),)
    assert [is_rejected(harness, *copy) for copy in copies] == expected


def test_erasure_covers_every_earlier_event_once_the_mapping_renames_them():
    harness = EngineHarness()
    before = harness.now
    harness.step([EraseEvents("erase", "leaver")])
    harness.execute_command(Configure, {"task": "tenant"})
    assert is_rejected(harness, "new name", 1, before)
    assert not is_rejected(harness, "new name", 1, harness.now + 1)


def create_released_state(**settings):
    state = JournalState()
    apply_entry(
        state, journal.create_entry(1, 0.0, journal.ServiceCreated("s", Settings(**settings)))
    )
    return state


def test_erasure_by_an_earlier_release_covers_every_earlier_event():
    state = create_released_state()
    apply_entry(state, journal.create_entry(2, 10.0, journal.ItemsErased("erase", "default", [])))
    assert [state.is_erased(Event(1, "a"), time) for time in (9, 11)] == [True, False]


@pytest.mark.parametrize(
    ("settings", "expected_days"),
    [
        ({}, 7),
        ({"sample_retention_days": 2}, 2),
        ({"samples_per_hour": 0}, 0),
        ({"samples_per_hour": 0, "event_retention_days": 40}, 40),
        ({"event_retention_days": 0, "feedback_window_seconds": DAY}, 1),
    ],
)
def test_released_service_retains_no_more_than_its_settings_allowed(settings, expected_days):
    assert create_released_state(**settings).event_retention_seconds == expected_days * DAY
