"""The learners of each group, trained from the journal state."""

from stream_alp.models.model_set import ModelSet
from stream_alp.models.registry import ModelRegistry
from stream_alp.models.set_trainer import EXAMPLES_PER_STEP
from stream_alp.models.trainer import Trainer

__all__ = ["EXAMPLES_PER_STEP", "ModelRegistry", "ModelSet", "Trainer"]
