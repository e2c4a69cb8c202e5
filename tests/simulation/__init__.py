"""A seeded simulator that runs the real Kafka worker against an in-memory broker and clock."""
