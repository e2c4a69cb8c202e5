"""The parts that the Kafka and embedded workers share."""
