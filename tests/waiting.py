"""Polling for tests. The timeout is long, so that a loaded machine passes."""

import time

DEFAULT_TIMEOUT_SECONDS = 120


def wait_until(predicate, description="the condition", timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
    """Poll `predicate` and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        start_cpu_seconds = time.thread_time()
        if result := predicate():
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        # An expensive predicate would take the CPU from the work that it waits for.
        time.sleep(0.02 + min(4 * (time.thread_time() - start_cpu_seconds), 0.25))
