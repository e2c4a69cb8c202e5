import random

import pytest
from msgspec import Raw

from stream_alp.errors import TransientError
from stream_alp.messages.event_refs import parse_ref
from stream_alp.messages.records import Event
from stream_alp.state import JournalState
from stream_alp_connectors.worker.event_buffer import MAX_BLOCK_BYTES, EventBuffer


def fail_to_store(blocks):
    raise TransientError("the broker is away")


@pytest.mark.parametrize("max_bytes", [1_000_000, 100_000_000])
def test_each_reference_names_its_event_unless_it_was_counted_as_dropped(max_bytes):
    rng, now, blocks, events_by_ref = random.Random(0), 1e9, [], {}
    buffer = EventBuffer(rng, max_bytes)
    for _ in range(60):
        sizes = [rng.choice([1] * 200 + [300_000]) for _ in range(rng.choice([1, 5, 600]))]
        events = [Event(rng.random().hex(), "a", "x" * size, Raw(b'{\n"n":1}')) for size in sizes]
        now += rng.choice([0, 0.01, 0.2, -1])
        events_by_ref.update(zip(buffer.add(JournalState(), events, now), events, strict=True))
        if rng.random() < 0.2:
            buffer.flush(blocks.extend)
        elif rng.random() < 0.2:
            with pytest.raises(TransientError):
                buffer.flush(fail_to_store)
    buffer.flush(blocks.extend)

    stored = {block[:2]: block.decode_events() for block in blocks}
    assert len(stored) == len(blocks)
    assert all(len(x.data) < MAX_BLOCK_BYTES + 1000 or len(stored[x[:2]]) == 1 for x in blocks)
    missing_count = 0
    for text, event in events_by_ref.items():
        ref = parse_ref(text)
        block_id, index = ref.split_location()
        if block := stored.get((ref.time_ms, block_id)):
            assert block[index] == event
        else:
            missing_count += 1
    assert missing_count == buffer.dropped_event_count
    assert bool(missing_count) == (max_bytes == 1_000_000)
