"""The cost of the static table, against Vowpal Wabbit, model2vec and River."""

from benchmarks.pages import print_header, print_row
from benchmarks.speed.commands import BASELINE_COMMAND
from benchmarks.speed.in_process import CALL_COUNT, measure_single_events, train_models
from benchmarks.speed.measure import MEGABYTE, TRAINING_LABEL_COUNT
from benchmarks.speed.on_kafka import (
    BARE_PROGRAM,
    VOWPAL_PROGRAM,
    WARM_UP_EVENT_COUNT,
    WORKER_COMMAND,
    BenchmarkBroker,
    Program,
    generate_backlogs,
    print_costs,
)
from stream_alp_connectors.embeddings import load_static_table

STREAM = "airline"
MODEL2VEC_COMMAND = [*BASELINE_COMMAND, "run_model2vec_loop", "{bootstrap}", "{app}"]
PROGRAMS = {
    "Ours, static": Program([WORKER_COMMAND], settings={"features": "static"}),
    "Ours, words": Program([WORKER_COMMAND]),
    "confluent-kafka and VW": VOWPAL_PROGRAM,
    "confluent-kafka, model2vec and scikit-learn": Program([MODEL2VEC_COMMAND], 0.4),
    "Bare loop": BARE_PROGRAM,
}


def measure_static_features(benchmark):
    events = generate_backlogs(benchmark, STREAM)
    with BenchmarkBroker() as broker:
        print_costs(broker.compare_programs(PROGRAMS, events))
        print()
        _measure_worker_memory(broker, events[:WARM_UP_EVENT_COUNT])
    print()
    print_header("Stream", "Method", "River, µs", "Ours with the table, µs", "Ratio")
    mixture, river, events = train_models(benchmark, STREAM, table=load_static_table())
    measure_single_events(STREAM, mixture, river, events[: benchmark.scale_count(CALL_COUNT)])


def _measure_worker_memory(broker, events):
    """A short backlog keeps the clients' buffers, which vary more than the table, small."""
    megabytes = []
    for features in ("words", "static"):
        training = events[:TRAINING_LABEL_COUNT]
        with broker.run_service([WORKER_COMMAND], training, events, features=features) as service:
            megabytes.append(service.processes[0].memory_info().rss / MEGABYTE)
    words, static = megabytes
    print_header("Worker's memory with words, MB", "With the table, MB", "Added, MB")
    print_row(f"{words:.0f}", f"{static:.0f}", f"{static - words:.0f}")
