"""Combines concurrent requests into batches, which share the fixed cost of a call."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from msgspec import Struct

from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.config import ServeConfig

# Beyond this many requests, the fixed cost of a batch is a small share of theirs.
_TARGET_BATCH_SIZE = 32


class ApiRequest(Struct, frozen=True, gc=False):
    """The JSON documents of one request's body. Header names are in lower case."""

    values: Sequence[bytes]
    is_list: bool
    byte_count: int
    headers: dict[str, str]
    # The name of the request's token, if the server has tokens.
    client_name: str | None = None


# For each request, its response body or its error.
Results = Sequence[bytes | HttpError]


class RequestBatcher:
    """Runs one batch at a time. A batch is whatever has queued, so no request waits for a timer.

    `try_inline` runs on the event loop. If it returns None, `process` runs on `executor`.
    """

    def __init__(
        self,
        config: ServeConfig,
        executor: Executor,
        process: Callable[[list[ApiRequest]], Results],
        try_inline: Callable[[list[ApiRequest]], Results | None] = lambda _: None,
    ) -> None:
        self._config = config
        self._executor = executor
        self._process = process
        self._try_inline = try_inline
        self._queue: deque[tuple[ApiRequest, asyncio.Future[bytes]]] = deque()
        self._task: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self, request: ApiRequest) -> asyncio.Future[bytes]:
        """Return the future response body. Raises HttpError 503 if the queue is full.

        Cancelling the future withdraws the request, unless its batch has started.
        """
        if len(self._queue) >= (limit := self._config.max_queued_requests):
            raise HttpError(
                503, f"the queue is full, at --max-queue {limit} requests", "overloaded"
            )
        if self._task is None:
            self._task = asyncio.create_task(self._drain_queue())
        # `get_running_loop` makes a system call.
        future = self._task.get_loop().create_future()
        self._queue.append((request, future))
        return future

    def discard_cancelled(self) -> None:
        """Free the queue's slots and memory of withdrawn requests, while a batch is blocked."""
        self._queue = deque(item for item in self._queue if not item[1].cancelled())

    async def _drain_queue(self) -> None:
        while await self._collect_arrivals():
            requests, futures = self._take_batch()
            results: Sequence[bytes | Exception] | None
            try:
                if (results := self._try_inline(requests)) is None:
                    loop = asyncio.get_running_loop()
                    results = await loop.run_in_executor(self._executor, self._process, requests)
            except Exception as error:
                results = [error] * len(requests)
            for future, result in zip(futures, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        self._task = None

    async def _collect_arrivals(self) -> int:
        """Yield to the event loop while the queue grows, and return its length.

        Otherwise busy clients split into groups that take turns, and each pays for a batch.
        """
        target_length = min(_TARGET_BATCH_SIZE, self._config.max_queued_requests // 2)
        previous_length = 0
        while previous_length < (length := len(self._queue)) < target_length:
            previous_length = length
            await asyncio.sleep(0)
        return length

    def _take_batch(self) -> tuple[list[ApiRequest], list[asyncio.Future[bytes]]]:
        requests, futures, byte_count = [], [], 0
        while self._queue and byte_count < self._config.max_batch_bytes:
            request, future = self._queue.popleft()
            requests.append(request)
            futures.append(future)
            byte_count += request.byte_count
        return requests, futures
