"""One interface over the Kafka client libraries."""
