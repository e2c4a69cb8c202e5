"""Speed benchmarks against other libraries. See `python -m benchmarks.speed --help`."""
