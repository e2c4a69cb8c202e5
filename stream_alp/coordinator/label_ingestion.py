"""Gives each label record an outcome, and writes a vote for those that change the state."""

from collections.abc import Sequence

from stream_alp import journal, limits
from stream_alp.coordinator.feedback import FeedbackConverter, ResolvedFeedback
from stream_alp.coordinator.journal_writer import JournalWriter
from stream_alp.decoding.validation import find_event_errors
from stream_alp.errors import BadRecord
from stream_alp.messages.fingerprints import canonicalize_event, compute_fingerprint
from stream_alp.messages.records import Answer, Feedback, Label, LabelRecord, SubmittedExample
from stream_alp.settings import Settings
from stream_alp.state import Vote

OUTCOMES = (
    "on_time",
    "late",
    "taught",
    "repeated",
    "skipped",
    "corrected",
    "disagreed",
    "unknown_request",
    "unknown_class",
    "unresolved",
    "invalid",
)
LabelInput = LabelRecord | ResolvedFeedback
# By fingerprint and event id.
_ItemIds = dict[tuple[str | None, str], int]


def ingest_labels(
    writer: JournalWriter, labels: Sequence[LabelInput], converter: FeedbackConverter
) -> None:
    """Write the votes for `labels`, and add their outcomes and errors to `writer.result`."""
    pending: dict[int, Answer | SubmittedExample] = {}
    has_examples = False
    for index, label in enumerate(labels):
        if isinstance(label, SubmittedExample):
            pending[index], has_examples = label, True
            continue
        if isinstance(label, Feedback):
            label = ResolvedFeedback(label)
        if isinstance(label, ResolvedFeedback):
            if has_examples and label.outcome is None:
                # It may name an event that one of those examples stores.
                _ingest_batch(writer, pending)
                pending, has_examples = {}, False
            try:
                label = converter.build_example(label)
            except BadRecord as error:
                writer.result.rejected_labels[index] = error
                writer.result.outcome_counts["unresolved"] += 1
                continue
        pending[index] = label
    _ingest_batch(writer, pending)


def validate_label(record: LabelRecord, settings: Settings, task: str | None) -> Label | None:
    """Return the class of `record`, or None for a skip. Raises BadRecord, and needs no state.

    If `task` is None, a class of any group is valid.
    """
    if len(record.teacher or "") > limits.MAX_NAME_CHARACTERS:
        raise BadRecord("too_large", f"`teacher` is over {limits.MAX_NAME_CHARACTERS} characters")
    if isinstance(record, Answer) and record.skip == (record.label is not None):
        raise BadRecord("invalid", "an answer needs either a `label` or `skip: true`")
    return None if record.label is None else resolve_class(record.label, settings, task)


def _ingest_batch(writer: JournalWriter, labels: dict[int, Answer | SubmittedExample]) -> None:
    examples = {i: label for i, label in labels.items() if isinstance(label, SubmittedExample)}
    indices = list(examples)
    errors = {indices[i]: error for i, error in find_event_errors(list(examples.values())).items()}
    items, item_ids = _prepare_items(writer, {i: examples[i] for i in indices if i not in errors})
    for index, label in labels.items():
        try:
            if index in errors:
                raise errors[index]
            if isinstance(label, SubmittedExample):
                outcome = _ingest_example(writer, label, items[index], item_ids)
            else:
                outcome = _ingest_answer(writer, label)
        except BadRecord as error:
            writer.result.rejected_labels[index] = error
            outcome = error.reason if error.reason in OUTCOMES else "invalid"
        writer.result.outcome_counts[outcome] += 1


def _prepare_items(
    writer: JournalWriter, examples: dict[int, SubmittedExample]
) -> tuple[dict[int, journal.ItemStored], _ItemIds]:
    """Return the payload that would store each example, and the ids of those that are stored.

    New content is embedded in one batch.
    """
    events = {index: canonicalize_event(example) for index, example in examples.items()}
    fingerprints = {index: compute_fingerprint(event) for index, event in events.items()}
    item_ids: _ItemIds = {}
    new_events = {}
    for event, fingerprint in zip(events.values(), fingerprints.values(), strict=True):
        if (item_id := writer.state.item_store.find_id(fingerprint, event)) is None:
            new_events[fingerprint] = event
        else:
            item_ids[fingerprint, str(event.id)] = item_id
    embeddings = dict(zip(new_events, writer.embed_events(list(new_events.values())), strict=True))
    items = {
        index: journal.ItemStored(events[index], fingerprint, embeddings.get(fingerprint))
        for index, fingerprint in fingerprints.items()
    }
    return items, item_ids


def _ingest_answer(writer: JournalWriter, answer: Answer) -> str:
    request_log = writer.state.request_log
    position = writer.state.find_request_position(answer.request)
    if position is None:
        raise BadRecord("unknown_request", f"there is no request {answer.request[:80]!r}")
    task = writer.state.get_requested_item(position).event.task
    label = validate_label(answer, writer.state.settings, task)
    request, was_open = request_log.get(position), request_log.is_open(position)
    vote = journal.VoteRecorded(request.item_id, label, answer.teacher or request.teacher, position)
    is_on_time = was_open and writer.now <= request.expires
    outcome = _record_vote(writer, vote, "on_time" if is_on_time else "late")
    if was_open and not request_log.is_open(position):
        writer.result.answer_latencies.append(writer.now - request.time)
    return outcome


def _ingest_example(
    writer: JournalWriter, example: SubmittedExample, item: journal.ItemStored, item_ids: _ItemIds
) -> str:
    label = validate_label(example, writer.state.settings, example.task)
    key, teacher = (item.fingerprint, str(example.id)), example.teacher or None
    if key in item_ids:
        return _record_vote(writer, journal.VoteRecorded(item_ids[key], label, teacher), "taught")
    item_ids[key] = writer.write(item)
    writer.write(journal.VoteRecorded(item_ids[key], label, teacher))
    return "taught"


def _record_vote(writer: JournalWriter, vote: journal.VoteRecorded, default_outcome: str) -> str:
    earlier_votes = writer.state.item_store.get(vote.item_id).votes
    outcome = _classify_vote(vote, earlier_votes) or default_outcome
    position = vote.request_position
    is_open = writer.state.request_log.is_open(position)
    # An anonymous skip may come from another person, so it cannot withdraw a label.
    if outcome == "corrected" and vote.label is None and vote.teacher is None:
        if is_open and position is not None:
            writer.write(journal.RequestExpired(position))
        return "skipped"
    # A repeated vote must still close an open request.
    if outcome != "repeated" or is_open:
        writer.write(vote)
    return outcome


def _classify_vote(vote: journal.VoteRecorded, earlier_votes: Sequence[Vote]) -> str | None:
    for earlier in earlier_votes:
        if earlier.teacher == vote.teacher:
            if earlier.label == vote.label:
                return "repeated"
            if earlier.label is not None:
                return "corrected"
    if vote.label is None:
        return "skipped"
    if any(earlier.label not in (None, vote.label) for earlier in earlier_votes):
        return "disagreed"
    return None


def resolve_class(label: Label, settings: Settings, task: str | None) -> Label:
    """Return the class that `label` denotes for `task`, or for any task. Raises BadRecord."""
    classes = settings.class_catalog if task is None else settings.get_class_index(task)
    if (resolved := classes.find_label(label)) is None:
        raise BadRecord(
            "unknown_class", f"{str(label)[:80]!r} is not one of the classes {list(classes.labels)}"
        )
    return resolved
