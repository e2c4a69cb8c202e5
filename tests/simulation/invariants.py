"""The service's guarantees: what the broker committed, checked against what the users sent."""

import json
from collections import Counter
from itertools import pairwise

from msgspec.json import decode

from stream_alp import journal
from stream_alp.messages.commands import Promote, Retract, get_erasure
from tests.simulation.cluster import TOPICS
from tests.simulation.feedback_invariants import is_feedback
from tests.simulation.recording_learner import RecordingLearner
from tests.simulation.scheduler import require
from tests.simulation.users import CLASSES, FEEDBACK_TEACHER, get_original_class

HOUR = 3600
# The longest pause of a process, which may fall between a decision and its transaction.
MAX_PAUSE_SECONDS = 40


def list_entry_values(records):
    return [record.value for record in records if record.key.isdigit() and record.value]


def list_journal_transactions(broker):
    """Return each transaction that wrote to the journal, with its decoded entries."""
    return [
        (transaction, list(map(journal.decode_entry, list_entry_values(records))))
        for transaction in broker.history
        if (records := transaction.records.get(TOPICS.journal))
    ]


def check_positions(history):
    entries = [entry for _, entries in history for entry in entries]
    for position, entry in enumerate(entries, 1):
        require(entry.position == position, f"entry {position} claims position {entry.position}")
    for previous, entry in pairwise(entries):
        is_step = (getattr(entry.payload, "clock_step", None) or 0) < 0
        require(is_step or entry.time >= previous.time, "time runs backwards with no clock step")


def check_predictions(broker, users):
    counts = Counter(record["id"] for record in _read_json(broker, TOPICS.predictions))
    for event_id in users.event_ids:
        require(counts[event_id] == 1, f"event {event_id} has {counts[event_id]} predictions")
    origins = list_dead_letter_origins(broker, TOPICS.events)
    require(
        len(origins) == len(set(origins)) == users.invalid_event_count,
        f"{users.invalid_event_count} invalid events have {len(origins)} dead letters",
    )


def check_budget(scheduler, history, clock_step_count):
    """Over every sliding hour of true time, unless more than one clock has been wrong."""
    cap, times = 0, []
    window = HOUR - MAX_PAUSE_SECONDS * clock_step_count
    for transaction, entries in history if clock_step_count <= 1 else ():
        for entry in entries:
            now = transaction.true_time if clock_step_count else entry.time
            require(now <= transaction.true_time + 1e-3, "the journal's clock is fast")
            if isinstance(entry.payload, journal.ServiceCreated | journal.SettingsChanged):
                cap = entry.payload.settings.labels_per_hour
            elif isinstance(entry.payload, journal.LabelRequested):
                times = [time for time in times if time > now - window] + [now]
                require(len(times) <= cap, f"{len(times)} requests in an hour, over budget ({cap})")
                if len(times) == cap:
                    scheduler.record("an hour's budget spent in full")


class VoteModel:
    """A reference model of the current votes, which reads each label record once, in order."""

    def __init__(self, broker, users):
        self._broker, self._users = broker, users
        self._labels = _read_json(broker, TOPICS.labels)
        self._read_count = 0
        self._events = {}
        self._requests = {}
        self._rejected_offsets = []
        self._commands = []
        self._has_had_teachers = False
        # By item id for a requested event, and by event id for an example: (event id, task, votes).
        self._current_votes = {}

    def check_history(self, history):
        service = history[0][1][0].payload.service
        for transaction, entries in history:
            payloads = {entry.position: entry.payload for entry in entries}
            self._check_labels(transaction.offsets.get((TOPICS.labels, 0), 0), payloads)
            request_ids = []
            for position, payload in payloads.items():
                self._record_decisions(payload)
                if isinstance(payload, journal.ItemStored):
                    self._events[position] = payload.event
                elif isinstance(payload, journal.LabelRequested):
                    request_ids.append(f"{service}-{position}")
                    self._requests[request_ids[-1]] = payload.item_id
                elif isinstance(payload, journal.VoteRecorded):
                    self._apply_feedback(payload)
                elif getattr(payload, "expired", False):
                    self._broker.scheduler.record("samples expired")
                    self._expire(payload.item_ids)
                elif command := getattr(payload, "command_id", None):
                    self._apply_command(command)
            sent = [decode(r.value)["request"] for r in transaction.records[TOPICS.oracle]]
            request_ids = [request for request in request_ids if request in self._requests]
            require(
                sent == request_ids,
                f"teachers received {sent} where the journal charged for {request_ids}",
            )

        require(self._read_count == len(self._labels), "entries labels were never read")
        require(
            sorted(self._commands) == sorted(self._users.commands),
            f"commands were not executed once each: {self._commands}",
        )
        origins = sorted(
            offset
            for _, offset in list_dead_letter_origins(self._broker, TOPICS.labels)
            if not is_feedback(self._labels[offset])
        )
        require(
            origins == self._rejected_offsets,
            f"labels {self._rejected_offsets} have dead letters {origins}",
        )

    def check_learned(self, replica):
        state, settings = replica.state, replica.state.settings
        expected = [
            (event_id, votes) for event_id, _, votes in self._current_votes.values() if votes
        ]
        items = [item for item in state.item_store.iter_items() if item.votes]
        actual = [
            (item.event.id, {v.teacher: get_original_class(v.label) for v in item.votes})
            for item in items
        ]
        require(
            sorted(actual, key=_to_sort_key) == sorted(expected, key=_to_sort_key), "votes differ"
        )

        examples = []
        for item in items:
            labels = {vote.label for vote in item.votes} - {None}
            # A named teacher may be found to invert labels, so a vote can imply another class.
            classes = settings.get_classes(item.event.task)
            require(labels <= set(classes), f"the votes {labels} are not among {classes}")
            # An earlier set of teachers may have inverted it too.
            possible = classes if self._has_had_teachers else labels
            overrides = {x.label for x in item.votes if settings.is_authoritative(x.teacher)}
            possible = overrides - {None} or possible
            require(
                item.label in (possible if labels else {None}),
                f"the label of {item.event.id} is {item.label}, but its votes are {labels}",
            )
            if labels:
                examples.append((item.event, CLASSES.index(get_original_class(item.label))))
        require(state.labeled_count == len(examples), "the state miscounts what was learned")
        models = replica.models
        require((models.shadow is None) == (settings.shadow is None), "the shadow is not trained")
        for model_set in filter(None, (models.serving, models.shadow)):
            if not all(isinstance(x, RecordingLearner) for x in model_set.learners.values()):
                continue
            learned = Counter(
                (group, event_id, label)
                for group, learner in model_set.learners.items()
                for event_id, label, *_ in learner.examples
                if label >= 0
            )
            learned.subtract((model_set.get_group(x.task), x.id, label) for x, label in examples)
            wrong = {example: surplus for example, surplus in learned.items() if surplus}
            require(not wrong, f"labels were not learned once each: {wrong}")

    def _record_decisions(self, payload):
        record = self._broker.scheduler.record
        if getattr(payload, "shadow", None):
            record("audit paired with a shadow")
        if settings := getattr(payload, "settings", None):
            self._has_had_teachers |= bool(settings.teachers)
            for name in "costs", "group_classes", "class_aliases", "audit_flags":
                if getattr(settings, name):
                    record(f"{name} set")
            command, _ = self._users.commands.get(getattr(payload, "command_id", None), (None, 0))
            if isinstance(command, Promote):
                record("shadow promoted")

    def _check_labels(self, end_offset, payloads):
        """The journal holds every vote that changes something, and none that was not just read."""
        ingested, changed = Counter(), Counter()
        for offset in range(self._read_count, end_offset):
            label = self._labels[offset]
            if is_feedback(label):
                continue
            if "text" in label:
                event_id, _, votes = self._current_votes.setdefault(
                    label["id"], (label["id"], label["task"], {})
                )
            elif item := self._requests.get(label.get("request")):
                event = self._events[item]
                event_id, _, votes = self._current_votes.setdefault(
                    item, (event.id, event.task, {})
                )
            else:
                self._rejected_offsets.append(offset)
                continue
            teacher, answer = label["teacher"], label.get("label")
            ingested[event_id, teacher, answer] += 1
            changed[event_id, teacher, answer] += votes.get(teacher, "nothing") != answer
            votes[teacher] = answer
        self._read_count = max(self._read_count, end_offset)
        events = self._events | {p: f.event for p, f in payloads.items() if hasattr(f, "event")}
        written = Counter(
            (events[payload.item_id].id, payload.teacher, get_original_class(payload.label))
            for payload in payloads.values()
            if isinstance(payload, journal.VoteRecorded) and payload.teacher != FEEDBACK_TEACHER
        )
        require(not changed - written, f"labels were lost: {changed - written}")
        require(not written - ingested, f"labels were ingested twice: {written - ingested}")

    def _apply_feedback(self, vote):
        """`check_feedback` compares these votes with what was sent."""
        if vote.teacher == FEEDBACK_TEACHER:
            event = self._events[vote.item_id]
            _, _, votes = self._current_votes.setdefault(vote.item_id, (event.id, event.task, {}))
            votes[vote.teacher] = get_original_class(vote.label)

    def _apply_command(self, name):
        command, labels_before = self._users.commands[name]
        self._commands.append(name)
        require(self._read_count >= labels_before, f"{command} preceded labels sent before it")
        if isinstance(command, Retract):
            for _, _, votes in self._current_votes.values():
                votes.pop(command.teacher, None)
        elif erasure := get_erasure(command):
            self._current_votes = {
                key: (event_id, task, votes)
                for key, (event_id, task, votes) in self._current_votes.items()
                if not erasure.matches(task, event_id, None)
            }
            self._requests = {
                request: item
                for request, item in self._requests.items()
                if not erasure.matches(self._events[item].task, self._events[item].id, None)
            }

    def _expire(self, item_ids):
        for item_id in item_ids:
            event_id, _, votes = self._current_votes.pop(item_id, (None, None, {}))
            require(set(votes.values()) <= {None}, f"the label of {event_id} expired")
        self._requests = {k: item for k, item in self._requests.items() if item not in item_ids}


def check_erased(compacted, state):
    for entry in map(journal.decode_entry, compacted):
        if isinstance(entry.payload, journal.ItemStored):
            require(entry.position in state.item_store, f"erased entry {entry.position} survives")


def _to_sort_key(value):
    return json.dumps(value, sort_keys=True)


def _read_json(broker, topic):
    return [decode(record.value) for record in broker.read_committed(topic)]


def list_dead_letter_origins(broker, topic):
    records = _read_json(broker, TOPICS.dead)
    return [
        (record["partition"], record["offset"]) for record in records if record["topic"] == topic
    ]
