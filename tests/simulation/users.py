"""The service's users: event producers, unreliable teachers and an owner who sends commands."""

import json

from msgspec.json import decode

from stream_alp.messages.commands import (
    ClassRenaming,
    Configure,
    Erase,
    EraseEvents,
    Promote,
    RenameClasses,
    Retract,
)
from stream_alp.messages.records import encode
from stream_alp.settings import Settings, Teacher
from tests.simulation.cluster import TOPICS

CLASSES = ("ham", "spam")
TASKS = ("a1", "a2", "b1", "b2", "c1")
TEACHERS = ("ana", "ben", "cy")
FEEDBACK_TEACHER = "user"
GROUPINGS = ({}, {"a": ("a*",)}, {"a": ("a*",), "b": ("b1", "c*")})
BUDGETS = (3, 8, 20, 60)
# The owner renames spam to this and back. Teachers keep sending "spam".
RENAMED_CLASS = "junk"


def get_original_class(label):
    return "spam" if label == RENAMED_CLASS else label


def draw_settings(rng, learner):
    return Settings(
        classes=CLASSES,
        learner=learner,
        groups=rng.choice(GROUPINGS),
        teachers=rng.choice([{}, dict.fromkeys(TEACHERS, Teacher())]),
        labels_per_hour=rng.choice(BUDGETS),
        task_labels_per_hour=rng.choice([None, None, 4]),
        request_seconds=rng.choice([5.0, 600.0, 14_400.0]),
        sample_retention_days=rng.choice([0.01, 30.0]),
        feedback_window_seconds=1e6,
    )


class Users:
    def __init__(self, scheduler, broker):
        self._scheduler, self._broker, self._rng = scheduler, broker, scheduler.rng
        self.event_ids = []
        self.invalid_event_count = 0
        # Each command by its id, with how many labels had been sent before it.
        self.commands = {}
        self._oracle_offsets = {}
        self._unanswered = []
        self._labels = []
        # The event of each reference that feedback has used.
        self.predictions_by_ref = {}
        # Feedback makes a run slower by half.
        self._feedback_probability = self._rng.choice([0, 0, 0, 0, 0.3])

    def act_randomly(self):
        rng = self._rng
        if rng.random() < 0.5:
            self.send_events(rng.randint(1, 8))
        if rng.random() < 0.15:
            self.send_example()
        self.answer_requests(probability=0.3)
        if self._labels and rng.random() < 0.3:
            self._relabel(rng.choice(self._labels))
        if rng.random() < self._feedback_probability:
            self._send_feedback()
        if rng.random() < 0.04:
            self._send_label(rng.choice([{"request": "nobody-1", "label": "ham"}, {"id": 1}]))
        if rng.random() < 0.04:
            self.invalid_event_count += 1
            self._broker.append(TOPICS.events, b"a1", rng.choice([None, b"{", b'{"id":1}']))
        if rng.random() < 0.15:
            for _ in range(rng.choice([1, 1, 1, 4])):
                self._send_command()

    def send_events(self, count):
        for _ in range(count):
            self.event_ids.append(event_id := f"e{len(self.event_ids)}")
            event = self._create_event(event_id)
            self._broker.append(TOPICS.events, event["task"].encode(), json.dumps(event).encode())

    def send_example(self):
        self._send_label(self._create_event(f"x{len(self._labels)}") | self._draw_vote())

    def answer_requests(self, probability):
        """Answer each unanswered request with `probability`. Return whether there was any."""
        for partition, log in enumerate(self._broker.topics[TOPICS.oracle]):
            offset = self._oracle_offsets.get(partition, 0)
            records, self._oracle_offsets[partition] = log.fetch(offset, None)
            self._unanswered += [decode(record.value) for record in records]
        requests, self._unanswered = self._unanswered, []
        for request in requests:
            if self._rng.random() < probability:
                self._send_label({"request": request["request"]} | self._draw_vote(request))
            else:
                self._unanswered.append(request)
        return bool(requests)

    def _create_event(self, event_id):
        return {"id": event_id, "task": self._rng.choice(TASKS), "text": f"text of {event_id}"}

    def _draw_vote(self, request=None):
        teacher = (request or {}).get("teacher") or self._rng.choice(TEACHERS)
        if request and self._rng.random() < 0.1:
            return {"teacher": teacher, "skip": True}
        return {"teacher": teacher, "label": self._rng.choice(CLASSES)}

    def _send_feedback(self):
        """Send a label and its correction, for a few predictions. Half are named by id."""
        records = self._broker.read_committed(TOPICS.predictions)
        for record in self._rng.sample(records, min(len(records), self._rng.randint(1, 4))):
            prediction = decode(record.value)
            names = ("id", "task")
            if int(prediction["id"][1:]) % 2:
                names = ("event_ref",)
                self.predictions_by_ref[prediction["event_ref"]] = prediction
            feedback = {name: prediction[name] for name in names} | {"teacher": FEEDBACK_TEACHER}
            for label in self._rng.sample(CLASSES, 2):
                self._send_label(feedback | {"label": label})

    def _relabel(self, label):
        """Send a duplicate, a correction, or another teacher's vote."""
        vote = self._draw_vote()
        if label.get("teacher") == FEEDBACK_TEACHER:
            return
        if "label" in label and "teacher" in label and self._rng.random() < 0.6:
            label = label | self._rng.choice([{"label": vote["label"]}, vote])
        self._send_label(label)

    def _send_label(self, label):
        self._labels.append(label)
        self._broker.append(TOPICS.labels, None, json.dumps(label).encode())

    def _find_settings_position(self):
        records = self._broker.read_committed(TOPICS.journal)
        return max((int(x.key) for x in records if b'"configured"' in (x.value or b"")), default=0)

    def _send_command(self):
        rng, name = self._rng, f"c{len(self.commands)}"
        event_ids = [f"{kind}{index}" for kind in "ex" for index in rng.sample(range(40), 15)]
        changes = [
            {"labels_per_hour": rng.choice(BUDGETS)},
            *({"groups": groups} for groups in GROUPINGS),
            {"seed": rng.randrange(3)},
            {"learner": "no such learner"},
        ]
        decision_changes = [
            {"costs": {"ham": {"spam": rng.choice([1, 50])}}, "min_probability": 0.7},
            {"teachers": {"ana": {"authoritative": True, "audits": True}, "ben": {}, "cy": {}}},
            {"teachers": {}},
            {"shadow": {"groups": rng.choice(GROUPINGS)}},
            *[{"shadow": {"seed": rng.randrange(3, 6)}}] * 3,
            {"shadow": None},
        ]
        old, new = rng.sample(["spam", RENAMED_CLASS], 2)
        command = rng.choice(
            [
                Configure(name, rng.choice(decision_changes)),
                Configure(name, rng.choice(decision_changes)),
                Promote(name, self._find_settings_position()),
                RenameClasses(name, ClassRenaming((old,), new, rng.choice([None, "a", "default"]))),
                Retract(name, rng.choice(TEACHERS)),
                Erase(name, rng.choice(TASKS)),
                EraseEvents(name, rng.choice(TASKS), frozenset(event_ids)),
                Configure(name, rng.choice(changes)),
                Configure(name, rng.choice(changes)),
                *[earlier for earlier, _ in self.commands.values()][-1:],
            ]
        )
        self.commands.setdefault(command.command_id, (command, len(self._labels)))
        self._broker.append(TOPICS.proposals, None, encode(command))
