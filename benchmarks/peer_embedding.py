"""Loads the pretrained peers' model with model2vec.

model2vec needs tokenizers<1, and the `embeddings` extra needs tokenizers>=1. So model2vec runs in
a process of its own, which prefers the packages in the directory `$MODEL2VEC_PATH`.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

MODEL = "minishlab/potion-base-8M"
MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")


def load_static_model():
    """Return the model. The calling process must not have imported tokenizers>=1."""
    if directory := os.environ.get("MODEL2VEC_PATH"):
        sys.path.insert(0, directory)
    from model2vec import StaticModel

    from stream_alp_connectors.embeddings.model_files import download_file

    paths = [download_file(MODEL, name, None, offline=False)[0] for name in MODEL_FILES]
    return StaticModel.from_pretrained(paths[0].parent)


def embed_texts(texts):
    """Return a unit vector for each text, computed in a subprocess."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_encode_texts, texts).result()


def _encode_texts(texts):
    return load_static_model().encode(texts)
