"""Online multitask classifiers that consult peer tasks before they request a label."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Committee",
    "Independent",
    "MultiTeacher",
    "PeerMixture",
    "PeerOne",
    "PeerSum",
    "RandomSampler",
    "SelectiveSampler",
    "Shampo",
]

if TYPE_CHECKING:
    from stream_alp.classifiers import (
        Committee,
        Independent,
        MultiTeacher,
        PeerMixture,
        PeerOne,
        PeerSum,
        RandomSampler,
        SelectiveSampler,
        Shampo,
    )
else:
    # Imported lazily: River and Numba are slow to import, and most commands need neither.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("stream_alp.classifiers"), name)

    def __dir__():
        return sorted([*globals(), *__all__])
