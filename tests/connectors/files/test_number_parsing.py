import random

from stream_alp_connectors.files.mapping.number_parsing import parse_number_candidates


def test_fast_path_agrees_with_general_parser():
    rng = random.Random(0)
    cells = {"".join(rng.choices("000123.,-²", k=rng.randint(1, 8))) for _ in range(20_000)}
    candidates = {cell: parse_number_candidates(cell) for cell in cells}
    assert candidates == {cell: parse_number_candidates(f" {cell}") for cell in cells}
    assert {len(values) for values in candidates.values()} == {0, 1, 2}
