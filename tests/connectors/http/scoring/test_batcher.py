import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.batcher import ApiRequest, RequestBatcher
from stream_alp_connectors.http.scoring.config import ServeConfig


def create_request(index, byte_count=1):
    return ApiRequest([b"%d" % index], False, byte_count, {})


def echo_values(requests):
    return [request.values[0] for request in requests]


@pytest.fixture
def executor():
    with ThreadPoolExecutor(2) as opened:
        yield opened


@pytest.mark.parametrize("seed", range(5))
def test_each_request_gets_its_own_result_in_bounded_batches(executor, seed):
    rng, batches = random.Random(seed), []

    def process(requests):
        batches.append(requests)
        return echo_values(requests)

    def try_inline(requests):
        return process(requests) if len(requests) % 2 else None

    async def submit_all():
        batcher = RequestBatcher(ServeConfig(max_batch_bytes=100), executor, process, try_inline)
        futures = []
        for index in range(300):
            futures.append(batcher.submit(create_request(index, rng.randrange(1, 40))))
            if rng.random() < 0.1:
                await asyncio.sleep(0)
        return await asyncio.gather(*futures)

    expected = [b"%d" % index for index in range(300)]
    assert asyncio.run(submit_all()) == expected
    assert [value for batch in batches for value in echo_values(batch)] == expected
    assert len(batches) < 150
    assert all(sum(request.byte_count for request in batch[:-1]) < 100 for batch in batches)


def test_full_queue_rejects_and_withdrawn_request_is_not_processed(executor):
    release, processed = threading.Event(), []

    def process(requests):
        release.wait()
        processed.extend(echo_values(requests))
        return echo_values(requests)

    async def fill_queue():
        batcher = RequestBatcher(ServeConfig(max_queued_requests=2), executor, process)
        running = batcher.submit(create_request(0))
        await asyncio.sleep(0)
        withdrawn, queued = batcher.submit(create_request(1)), batcher.submit(create_request(2))
        with pytest.raises(HttpError, match="--max-queue 2") as caught:
            batcher.submit(create_request(3))
        assert caught.value.status == 503
        withdrawn.cancel()
        batcher.discard_cancelled()
        last = batcher.submit(create_request(4))
        release.set()
        await asyncio.gather(running, queued, last)

    try:
        asyncio.run(fill_queue())
    finally:
        release.set()
    assert processed == [b"0", b"2", b"4"]


def test_unexpected_error_fails_only_its_batch(executor):
    def process(requests):
        return [b"%d" % (6 // int(request.values[0])) for request in requests]

    async def submit_twice():
        batcher = RequestBatcher(ServeConfig(), executor, process)
        with pytest.raises(ZeroDivisionError):
            await batcher.submit(create_request(0))
        return await batcher.submit(create_request(2))

    assert asyncio.run(submit_twice()) == b"3"
