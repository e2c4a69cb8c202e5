"""Quix Streams with its Avro deserializer and River. Arguments: BOOTSTRAP APP REGISTRY_URL."""

import sys

from quixstreams.models import SchemaRegistryClientConfig
from quixstreams.models.serializers.avro import AvroDeserializer

from benchmarks.speed.peer_models import RiverModel
from benchmarks.speed.peer_programs import (
    Event,
    create_quix_application,
    encode_prediction,
    process_record,
)


def run_quix(bootstrap, app, registry_url):
    """As `peer_programs.run_quix`, but events are Avro. Labels stay JSON, as they do for ours."""
    model = RiverModel()

    def predict(record):
        content = record["content"]
        text, features = (content, None) if type(content) is str else (None, content)
        probability = model.predict_probability(record["tenant"], text, features)
        return encode_prediction(Event(record["id"], record["tenant"]), probability)

    application = create_quix_application(bootstrap, app)
    registry = SchemaRegistryClientConfig(url=registry_url)
    deserializer = AvroDeserializer(schema_registry_client_config=registry)
    events = application.topic(f"{app}.events", value_deserializer=deserializer)
    labels = application.topic(f"{app}.labels", value_deserializer="bytes")
    output = application.topic(f"{app}.predictions", value_serializer="bytes")
    application.dataframe(events).apply(predict).to_topic(output)
    application.dataframe(labels).apply(lambda value: process_record(model, value))
    application.run()


if __name__ == "__main__":
    run_quix(*sys.argv[1:])
