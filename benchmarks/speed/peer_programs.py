"""The baselines as programs: `python -m benchmarks.speed.peer_programs PROGRAM ARGUMENTS`.

On Kafka each reads events and labels, learns, and commits predictions with its offsets.
"""

import gc
import importlib
import os
import sys
import tempfile

import msgspec

from benchmarks.speed.peer_models import MODELS, Model2VecModel, RiverModel

POLL_TIMEOUT_SECONDS = 0.1
BATCH_SIZE = 10_000


class Event(msgspec.Struct, gc=False):
    id: int | str
    task: str
    text: str | None = None
    features: dict[str, float | int] | None = None
    label: bool | None = None


class RawEvent(Event, gc=False):
    features: msgspec.Raw = None


class Prediction(msgspec.Struct, gc=False):
    id: int | str
    task: str
    label: bool
    probability: float


decode, encode = msgspec.json.Decoder(Event).decode, msgspec.json.Encoder().encode


def process_record(model, value):
    """Return the encoded prediction for an event, or learn a label and return None."""
    event = decode(value)
    if event.label is not None:
        model.learn(event.task, event.text, event.features, event.label)
        return None
    probability = model.predict_probability(event.task, event.text, event.features)
    return encode_prediction(event, probability)


def encode_prediction(event, probability):
    return encode(
        Prediction(event.id, event.task, probability > 0.5, max(probability, 1 - probability))
    )


def run_confluent_loop(bootstrap, app, model_name):
    model = MODELS[model_name]()
    _serve_batches(
        bootstrap, app, lambda messages: [process_record(model, x.value()) for x in messages]
    )


def run_model2vec_loop(bootstrap, app):
    model = Model2VecModel()

    def process_messages(messages):
        events = [decode(message.value()) for message in messages]
        return [
            encode_prediction(event, probability) if event.label is None else None
            for event, probability in zip(events, model.learn_and_predict(events), strict=True)
        ]

    _serve_batches(bootstrap, app, process_messages)


def _serve_batches(bootstrap, app, process_messages):
    """Run a confluent-kafka loop. `process_messages` returns a prediction or None for each."""
    from confluent_kafka import Consumer, Producer

    topic = f"{app}.predictions"
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": app,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 5,
        }
    )
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": app})
    producer.init_transactions()
    consumer.subscribe([f"{app}.events", f"{app}.labels"])
    while True:
        if messages := consumer.consume(2 * BATCH_SIZE, POLL_TIMEOUT_SECONDS):
            producer.begin_transaction()
            for message, prediction in zip(messages, process_messages(messages), strict=True):
                if prediction:
                    producer.produce(topic, prediction, message.key())
            offsets = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            producer.commit_transaction()


def run_python_loop(bootstrap, app, model_name):
    from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

    model, topic = MODELS[model_name](), f"{app}.predictions"
    common_options = {"bootstrap_servers": bootstrap, "metrics_enabled": False}
    consumer = KafkaConsumer(
        f"{app}.events",
        f"{app}.labels",
        group_id=app,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
        **common_options,
    )
    producer = KafkaProducer(transactional_id=app, linger_ms=20, batch_size=2**18, **common_options)
    producer.init_transactions()
    while True:
        if batches := consumer.poll(POLL_TIMEOUT_SECONDS * 1000, max_records=BATCH_SIZE):
            producer.begin_transaction()
            for records in batches.values():
                for record in records:
                    if prediction := process_record(model, record.value):
                        producer.send(topic, prediction, record.key)
            offsets = {
                topic_partition: OffsetAndMetadata(records[-1].offset + 1, "", -1)
                for topic_partition, records in batches.items()
            }
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            producer.commit_transaction()


def create_quix_application(bootstrap, app):
    from quixstreams import Application

    return Application(
        bootstrap,
        consumer_group=app,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=1,
        consumer_extra_config={"fetch.queue.backoff.ms": 5},
        loglevel="WARNING",
        state_dir=tempfile.gettempdir(),
    )


def run_quix(bootstrap, app, model_name):
    """The model stays in memory, so Quix's state store adds no cost."""
    model = MODELS[model_name]()
    application = create_quix_application(bootstrap, app)
    output = application.topic(f"{app}.predictions", value_serializer="bytes")
    for name in ("events", "labels"):
        frame = application.dataframe(
            application.topic(f"{app}.{name}", value_deserializer="bytes")
        )
        frame.apply(lambda value: process_record(model, value)).filter(bool).to_topic(output)
    application.run()


def replay_with_river(path, fraction):
    """Predict each row, and learn the uncertain ones under an adaptive threshold and a budget."""
    model, threshold = RiverModel(), 0.5
    correct_count = query_count = event_count = 0
    with open(path, "rb") as lines:
        for event_count, event in enumerate(map(decode, lines), 1):
            probability = model.predict_probability(event.task, event.text, event.features)
            correct_count += (probability > 0.5) == event.label
            if query_count < float(fraction) * event_count + 9:
                is_uncertain = abs(probability - 0.5) <= threshold
                threshold *= 0.99 if is_uncertain else 1.01
                if is_uncertain:
                    query_count += 1
                    model.learn(event.task, event.text, event.features, event.label)
    print(correct_count / event_count, query_count)


def read_only(path):
    """The lower bound for a replay: import Numba, and locate each row's fields."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()
    importlib.import_module("numba")
    decode_lines = msgspec.json.Decoder(RawEvent).decode_lines
    with open(path, "rb") as file:
        while block := file.read(2**17):
            decode_lines(block + file.readline())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
