"""Feedback on Kafka: the coordinator queues it, and another thread reads its events again."""
