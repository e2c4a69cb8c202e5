"""Long computations are generators, so that a worker can score events between their steps."""

from collections import deque
from collections.abc import Generator
from typing import TypeVar

Result = TypeVar("Result")
# A computation that yields wherever it can pause.
Steps = Generator[None, None, Result]


def run_steps(steps: Steps[None]) -> None:
    """Run `steps` to the end, without a pause."""
    deque(steps, maxlen=0)
