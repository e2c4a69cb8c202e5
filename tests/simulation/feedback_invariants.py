"""Each feedback record is learned once and in order, unless its event was erased."""

from collections import defaultdict
from itertools import groupby

from msgspec.json import decode

from stream_alp import journal
from stream_alp.messages.commands import get_erasure
from tests.simulation.cluster import TOPICS
from tests.simulation.scheduler import require
from tests.simulation.users import FEEDBACK_TEACHER, get_original_class


def is_feedback(label):
    return label.get("teacher") == FEEDBACK_TEACHER


def check_feedback(broker, users, history, has_clock_steps):
    """`history` is a result of `list_journal_transactions`."""
    records = broker.read_committed(TOPICS.labels)
    labels = {record.offset: decode(record.value) for record in records}
    letters = [decode(record.value) for record in broker.read_committed(TOPICS.dead)]
    letters = [
        x for x in letters if x["topic"] == TOPICS.labels and is_feedback(labels[x["offset"]])
    ]
    reasons = {letter["offset"]: letter["reason"] for letter in letters}
    require(len(reasons) == len(letters), "feedback has two dead letters")

    votes, erasure_times, learned_times = _read_history(users, history)
    expected = defaultdict(list)
    for offset, label in labels.items():
        if is_feedback(label):
            event = users.predictions_by_ref.get(label.get("event_ref"), label)
            if offset not in reasons:
                expected[event["id"]].append(label["label"])
                continue
            broker.scheduler.record("feedback rejected")
            is_erased = any(x.matches(event["task"], event["id"], None) for x, _ in erasure_times)
            require(is_erased and reasons[offset] == "erased_event", f"{label}: {reasons[offset]}")
    for event_id in expected.keys() | votes.keys():
        # A label that repeats the previous one needs no vote.
        sent, written = ([x for x, _ in groupby(y[event_id])] for y in (expected, votes))
        require(sent == written, f"feedback {sent} on {event_id} was learned as {written}")

    for transaction in () if has_clock_steps else broker.history:
        for record in transaction.records.get(TOPICS.predictions, ()):
            event = decode(record.value)
            if event["event_ref"] in users.predictions_by_ref:
                for erasure, time in erasure_times:
                    require(
                        not transaction.true_time < time < learned_times.get(event["id"], 0)
                        or not erasure.matches(event["task"], event["id"], None),
                        f"feedback brought back the erased event {event['id']}",
                    )


def _read_history(users, history):
    """Return the feedback's votes by event id, the erasures, and when each id last got a vote."""
    events, votes, erasure_times, learned_times = {}, defaultdict(list), [], {}
    for _, entries in history:
        for entry in entries:
            payload = entry.payload
            if isinstance(payload, journal.ItemStored):
                events[entry.position] = payload.event
            elif isinstance(payload, journal.VoteRecorded) and payload.teacher == FEEDBACK_TEACHER:
                votes[events[payload.item_id].id].append(get_original_class(payload.label))
                learned_times[events[payload.item_id].id] = entry.time
            elif isinstance(payload, journal.ItemsErased) and payload.command_id:
                erasure_times.append(
                    (get_erasure(users.commands[payload.command_id][0]), entry.time)
                )
    return votes, erasure_times, learned_times
