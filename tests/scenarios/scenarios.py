"""Each seed gives one scenario: its traffic, what happens to it, and the accuracy that is lost."""

import random
from typing import NamedTuple

from msgspec.structs import replace

from tests.scenarios.service import ServiceHarness
from tests.scenarios.traffic import DISTURBANCES, Traffic

TEST_EVENT_COUNT = 3_000
DISTURBING_TASK = "tenant"
FLOOD_EVENT_COUNT = 100_000
SORT_KEYS = {
    "class": lambda event: event.label,
    "task": lambda event: event.task,
    "task and class": lambda event: (event.task, event.label),
    "class and task": lambda event: (event.label, event.task),
}


class Result(NamedTuple):
    kind: str
    description: str
    # In points of accuracy.
    loss: float
    max_loss: float


def run_burst(seed, rng, traffic):
    """One task has behaved like the others, and then sends up to three disturbances."""
    service, share = ServiceHarness(traffic, seed), rng.choice([0.1, 0.3, 0.6, 0.9])

    def generate_with_share(count):
        return [
            replace(event, task=DISTURBING_TASK) if rng.random() < share else event
            for event in traffic.generate(count)
        ]

    service.teach(generate_with_share(rng.choice([800, 2_000])))
    service.run(generate_with_share(2_000), 10)
    test_events = traffic.generate(TEST_EVENT_COUNT)
    before, accuracies, steps = service.measure_accuracy(test_events), [], []
    for name in rng.sample(list(DISTURBANCES), rng.choice([1, 1, 2, 3])):
        delivery = rng.choice(["taught", "taught", "answered", "unlabeled"])
        count = rng.choice([30, 500, 4_000] if delivery == "taught" else [40, 4_000])
        if name == "flood" and delivery != "taught":
            count = FLOOD_EVENT_COUNT
        events = DISTURBANCES[name](traffic, count, DISTURBING_TASK)
        if delivery == "taught":
            service.teach(events)
        else:
            service.run(events, min(count // 40, 30), is_answered=delivery == "answered")
        accuracies.append(service.measure_accuracy(test_events))
        steps.append(f"{count} {name}, {delivery}")
    return f"share {share}; {'; '.join(steps)}", before - min(accuracies), 1.5


def run_steady_disturbance(seed, rng, traffic):
    """One task disturbs from the start. The reference is a service that never had it."""
    name, ratio = rng.choice(list(DISTURBANCES)), rng.choice([0.3, 1, 3, 9])
    taught, served = traffic.generate(800), traffic.generate(2_000)
    test_events, accuracies = traffic.generate(TEST_EVENT_COUNT), []
    for scale in 0, ratio:
        service = ServiceHarness(traffic, seed)
        examples, events = (
            rng.sample(mixed, len(mixed))
            for own in (taught, served)
            for mixed in [own + DISTURBANCES[name](traffic, int(scale * len(own)), DISTURBING_TASK)]
        )
        service.teach(examples)
        service.run(events, 30)
        accuracies.append(service.measure_accuracy(test_events))
    return f"{name}, {ratio} times the others' traffic", accuracies[0] - accuracies[1], 1.5


def run_sorted_examples(seed, rng, traffic):
    """The reference is the same examples, shuffled."""
    order, examples = rng.choice(list(SORT_KEYS)), traffic.generate(6_000)
    test_events, accuracies = traffic.generate(TEST_EVENT_COUNT), []
    for events in examples, sorted(examples, key=SORT_KEYS[order]):
        service = ServiceHarness(traffic, seed)
        service.teach(events)
        accuracies.append(service.measure_accuracy(test_events))
    return f"by {order}", accuracies[0] - accuracies[1], 1.0


def run_new_task(seed, rng, traffic):
    """The reference is the only task that was taught, on the same events."""
    service, count = ServiceHarness(traffic, seed), rng.choice([100, 500, 2_000])
    service.teach(traffic.generate(count, "taught"))
    events = traffic.generate(TEST_EVENT_COUNT, "taught")
    renamed = [replace(event, task="new") for event in events]
    loss = service.measure_accuracy(events) - service.measure_accuracy(renamed)
    return f"after {count} labels", loss, 0.5


def run_new_vocabulary(seed, rng, traffic):
    """Every task turns to another language. The loss is on the first one.

    Labels in the new language move the topics to it, so they are allowed a larger loss.
    """
    service, is_labeled = ServiceHarness(traffic, seed), rng.random() < 0.5
    service.teach(traffic.generate(2_000))
    service.run(traffic.generate(2_000), 5)
    test_events = traffic.generate(TEST_EVENT_COUNT)
    before = service.measure_accuracy(test_events)
    service.run(traffic.generate(4_000, language="x"), 30, is_labeled)
    description = "labeled" if is_labeled else "unlabeled"
    return description, before - service.measure_accuracy(test_events), 4 if is_labeled else 1.5


def run_campaign(seed, rng, traffic):
    """Copies of one event are much of the traffic, and the first answer about it is wrong.

    The reference is a service whose first answer is right. Another task may disturb both.
    """
    share, name = rng.choice([0.3, 0.9]), rng.choice([None, *DISTURBANCES])
    taught, [campaign] = traffic.generate(800), traffic.generate(1)
    own = [
        traffic.copy_event(campaign) if rng.random() < share else event
        for event in traffic.generate(2 * TEST_EVENT_COUNT)
    ]
    events = own[TEST_EVENT_COUNT:] + (DISTURBANCES[name](traffic, 1_000, "tenant") if name else [])
    rng.shuffle(events)
    accuracies = []
    for first_label in campaign.label, (campaign.label + 1) % traffic.class_count:
        service = ServiceHarness(traffic, seed)
        service.teach([*taught, replace(campaign, label=first_label)])
        service.run(events, 30)
        accuracies.append(service.measure_accuracy(own[:TEST_EVENT_COUNT]))
    return f"share {share}, beside {name}", accuracies[0] - accuracies[1], 1.5


# In the proportions in which seeds use them.
SCENARIOS = (
    *(run_burst, run_steady_disturbance, run_burst, run_sorted_examples, run_burst),
    *(run_steady_disturbance, run_new_task, run_burst, run_new_vocabulary, run_campaign),
)


def run_scenario(seed):
    rng, scenario = random.Random(seed), SCENARIOS[seed % len(SCENARIOS)]
    is_text, class_count = rng.random() < 0.6, rng.choice([2, 2, 3, 5])
    task_count = rng.choice([1, 2, 5, 20])
    has_table = is_text and seed // len(SCENARIOS) % 2 == 1
    traffic = Traffic(seed, is_text, class_count, task_count, has_table)
    description, loss, max_loss = scenario(seed, rng, traffic)
    content = "text with a table" if has_table else "text" if is_text else "numbers"
    setup = f"{content}, {class_count} classes, {task_count} tasks"
    kind = scenario.__name__.removeprefix("run_").replace("_", " ")
    return Result(kind, f"seed {seed}, {kind}: {setup}; {description}", loss, max_loss)
