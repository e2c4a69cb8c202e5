"""The bridge between a service and a Label Studio project."""
