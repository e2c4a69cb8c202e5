"""The console, on which labelers answer requests and owners inspect a service."""
