"""The real default table. It is skipped without the hub, in CI too."""

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from stream_alp.errors import InvalidSettingsError
from stream_alp.settings import DEFAULT_STATIC_MODEL
from stream_alp_connectors import load_static_table

TEXTS = [
    "@SomeAirline my flight's been cancelled AGAIN... rebooking?? #neveragain http://t.co/x7Qz1",
    "Crème brûlée at the Café Zürich costs €12.50",
    "unrecognisable top-ups in my cryptowallet",
]


def test_the_default_table_agrees_with_its_tokenizer(hub_access):
    try:
        table = load_static_table()
    except InvalidSettingsError as error:
        pytest.skip(str(error))
    tokenizer_file = try_to_load_from_cache(DEFAULT_STATIC_MODEL, "tokenizer.json")
    tokenizer = Tokenizer.from_file(tokenizer_file).compile()
    vectors = load_file(try_to_load_from_cache(DEFAULT_STATIC_MODEL, "model.safetensors"))
    for text, actual in zip(TEXTS, table(TEXTS), strict=True):
        ids = list(tokenizer.encode(text, add_special_tokens=False).ids)
        expected = vectors["embeddings"][ids].sum(axis=0)
        assert actual @ expected / np.linalg.norm(expected) > 0.999, text
