"""The service status report. Its field names are the keys of `status --json`."""

from collections import Counter
from itertools import takewhile

from msgspec import Struct

from stream_alp.accuracy import AuditTable, ClassificationMetrics, Estimate, ShadowComparison
from stream_alp.messages.records import Label
from stream_alp.state import JournalState
from stream_alp.teachers import TeacherSummary, summarize_teachers

MAX_LISTED_TASKS = 50


class TaskStatus(Struct):
    """One task in `Status`. `learned` counts its labels."""

    task: str
    group: str
    learned: int
    requests_last_hour: int
    accuracy: Estimate | None


class Status(Struct):
    """What `status --json` prints. The integer fields are counts, except `position`."""

    position: int
    learner: str
    classes: tuple[Label, ...]
    events: int
    requests: int
    # Replies to requests, skips and corrections included.
    answers: int
    examples: int
    open: int
    # Events whose label the models learn.
    learned: int
    labels_per_hour: int
    requests_last_hour: int
    whole_run: ClassificationMetrics
    recent: ClassificationMetrics
    groups: dict[str, ClassificationMetrics]
    # The sharing groups that have too few classes among their labels to predict.
    abstaining_groups: list[str]
    tasks_with_labels: int
    # The tasks with the most labels.
    tasks: list[TaskStatus]
    teachers: list[TeacherSummary]
    # The groups that have their own classes.
    group_classes: dict[str, tuple[Label, ...]]
    shadow: ShadowComparison | None
    # When a coordinator computed this report, in Unix seconds. None if the reader did.
    published: float | None = None


def get_status(state: JournalState, now: float, max_tasks: int | None = MAX_LISTED_TASKS) -> Status:
    """Return the report at `now`, in Unix seconds. `max_tasks` of None lists every task."""
    settings, usage = state.settings, state.budget_usage
    audits = AuditTable(state)
    label_counts = Counter(state.item_store.label_counts)
    listed_counts = label_counts.most_common(max_tasks)
    if max_tasks is None:
        tasks = {item.event.task for item in state.item_store.iter_items()}
        listed_counts += [(task, 0) for task in sorted(tasks - label_counts.keys())]
    accuracies = {task: x.accuracy for task, x in audits.compute_by_task().items()}
    return Status(
        position=state.position,
        learner=settings.learner,
        classes=settings.classes,
        events=state.event_count,
        requests=state.request_count,
        answers=state.answer_count,
        examples=state.submitted_example_count,
        open=state.request_log.open_count,
        learned=state.labeled_count,
        labels_per_hour=settings.labels_per_hour,
        requests_last_hour=usage.count_requests(now),
        whole_run=audits.quality(),
        recent=audits.quality(audits.get_recent_start(now)),
        groups={group: audits.quality(group=group) for group in settings.group_names},
        abstaining_groups=_find_abstaining_groups(state),
        tasks_with_labels=len(label_counts),
        tasks=[
            TaskStatus(
                task,
                settings.get_group(task),
                count,
                usage.count_for_task(task, now),
                accuracies.get(task),
            )
            for task, count in listed_counts
        ],
        teachers=summarize_teachers(state, now),
        group_classes=settings.group_classes,
        shadow=audits.compare_shadow(),
    )


def _find_abstaining_groups(state: JournalState) -> list[str]:
    """The scan ends once every group that has two labels has shown two classes."""
    settings, label_counts = state.settings, Counter[str]()
    for task, count in state.item_store.label_counts.items():
        label_counts[settings.get_group(task)] += count
    unresolved: dict[str, set[int | None]] = {x: set() for x, n in label_counts.items() if n > 1}
    for item in takewhile(lambda _: unresolved, state.item_store.iter_items()):
        if item.label is not None and (group := settings.get_group(item.event.task)) in unresolved:
            unresolved[group].add(settings.get_class_index(item.event.task).get_index(item.label))
            if len(unresolved[group]) > 1:
                del unresolved[group]
    return [x for x in settings.group_names if x in unresolved or label_counts[x] < 2]
