"""Embeds what is known of each class before any label: its name and its guidance."""

import re

from stream_alp.array_types import Floats
from stream_alp.features.embedding import Embedder
from stream_alp.messages.class_index import ClassIndex
from stream_alp.settings import Settings

_WORD_BOUNDARY = re.compile(r"[_\W]+|(?<=[a-z])(?=[A-Z])")
# Names that say which answer a class is, and nothing about its texts.
_UNINFORMATIVE_NAME = re.compile(r"true|false|yes|no|\w?|(class|label)?[\d ]*", re.IGNORECASE)


def embed_descriptions(settings: Settings, embedder: Embedder) -> Floats:
    """Return two embeddings for each class: of its name, and of its name and guidance.

    An empty text gives zeros.
    """
    texts = _list_descriptions(settings)
    indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    embeddings = embedder(list(indices))[[indices[text] for text in texts]]
    embeddings[[not text for text in texts]] = 0
    return embeddings.reshape(len(settings.classes), 2, -1)


def _list_descriptions(settings: Settings) -> list[str]:
    get_index = ClassIndex(settings.classes).get_index
    guidance = {get_index(name): text for name, text in settings.guidance.items()}
    texts = []
    for index, label in enumerate(settings.classes):
        name = _WORD_BOUNDARY.sub(" ", str(label)).strip()
        name = "" if _UNINFORMATIVE_NAME.fullmatch(name) else name
        texts += [name, f"{name} {guidance.get(index, '')}".strip()]
    return texts
