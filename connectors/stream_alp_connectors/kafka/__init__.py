"""The service on Kafka. Import from the modules: only `config` is quick to import."""
