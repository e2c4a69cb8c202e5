"""An exported model: settings, each group's arrays and any static table. It holds no event text."""

from io import BytesIO

from msgspec import Struct
from msgspec.structs import replace

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp.features.embedding import pin_table
from stream_alp.features.static_table import StaticTable
from stream_alp.formats import archive
from stream_alp.formats.migrations import migrate_state
from stream_alp.learners.base import Learner
from stream_alp.learners.registry import create_learner
from stream_alp.messages.records import encode
from stream_alp.models import Trainer
from stream_alp.settings import Settings

# A change to the features or to a learner's arrays needs a new version, and a migration.
VERSION, _OLDEST_VERSION = 4, 3


class _Manifest(Struct):
    settings: Settings
    position: int


def encode_model(trainer: Trainer) -> bytes:
    """Finish training, and return the model file. Raises StreamAlpError for a River learner."""
    if (name := trainer.state.settings.learner).startswith("river:"):
        raise StreamAlpError(f"{name} cannot be stored without pickle; export the labels instead")
    trainer.catch_up()
    serving = trainer.models.serving
    states = {group: serving.learner(group).get_state() for group in serving.positions}
    settings, table = replace(serving.settings, shadow=None), None
    if settings.features == "static" and isinstance(serving.embedder, StaticTable):
        settings, table = pin_table(settings, serving.embedder), serving.embedder.data
    manifest, file = encode(_Manifest(settings, trainer.position)), BytesIO()
    archive.write_archive(file, "model", VERSION, [manifest], states, compress=True, table=table)
    return file.getvalue()


def decode_model(data: bytes, group: str) -> tuple[Settings, Learner]:
    """Return the settings and the learner of `group`.

    Raises ArchiveError if `data` is invalid, and InvalidSettingsError if it has no such group.
    """
    versions = range(_OLDEST_VERSION, VERSION + 1)
    version, manifest, states = archive.read_archive(data, "model", versions, _Manifest)
    # A factory name would let the file choose which code runs.
    if manifest.settings.learner.startswith("river:"):
        raise InvalidSettingsError("a model file cannot name a River factory")
    state = states.get(group)
    if state is None:
        raise InvalidSettingsError(f"the model has no group {group!r}; it has {', '.join(states)}")
    settings = manifest.settings.for_group(group)
    learner = create_learner(settings)
    with archive.translate_errors("model"):
        learner.set_state(migrate_state(settings.learner, state, version, VERSION))
    return settings, learner


def decode_table(data: bytes, settings: Settings) -> bytes | None:
    """Return the static table, if the model's `settings` use one. Raises ArchiveError."""
    is_static = settings.features == "static"
    return archive.read_table(data, "model", settings.static_pin) if is_static else None
