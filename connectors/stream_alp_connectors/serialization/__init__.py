"""Avro and Protobuf in Confluent's framing, through a schema registry."""
