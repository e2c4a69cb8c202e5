"""The names of a service on Kafka, and the settings to connect to it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_alp.errors import InvalidSettingsError

CLIENTS = ("auto", "kafka-python", "confluent-kafka")
SECURITY_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
SASL_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "OAUTHBEARER")

# The delivery guarantees depend on these, so users cannot override them.
FIXED_SETTINGS = frozenset(
    {
        "acks",
        "auto.offset.reset",
        "enable.auto.commit",
        "enable.idempotence",
        "group.id",
        "group.protocol",
        "isolation.level",
        "partition.assignment.strategy",
        "request.required.acks",
        "transactional.id",
    }
)


class Topics(NamedTuple):
    """The name of the topic for each role."""

    events: str
    predictions: str
    oracle: str
    labels: str
    dead: str
    proposals: str
    journal: str
    served: str


@dataclass(frozen=True)
class KafkaConfig:
    """An app on a cluster. Raises InvalidSettingsError for invalid or inconsistent fields.

    `topic_names` overrides topic names by role. `client_settings` go to the client library.
    `sasl_token_provider` is a function or its `MODULE:FUNCTION` name. It is called with
    `sasl_token_arguments`, and returns a token, or a token and its expiry as a Unix time.
    """

    bootstrap: str
    app: str
    topic_names: Mapping[str, str] = field(default_factory=dict)
    client: str = "auto"
    security_protocol: str = "PLAINTEXT"
    sasl_mechanism: str = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = field(default=None, repr=False)
    tls_ca: str | None = None
    tls_certificate: str | None = None
    tls_key: str | None = None
    tls_key_password: str | None = field(default=None, repr=False)
    client_settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    connect_timeout_seconds: float = 10.0
    sasl_token_provider: str | Callable[..., object] | None = None
    sasl_token_arguments: Sequence[str] = field(default=(), repr=False)
    # For new topics. The default factor fits the cluster.
    replication_factor: int | None = None
    # By `NAME` or `ROLE:NAME`. An empty value leaves the setting to the broker.
    topic_settings: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        setting_roles = {key.partition(":")[0] for key in self.topic_settings if ":" in key}
        for role in (self.topic_names.keys() | setting_roles) - set(Topics._fields):
            raise InvalidSettingsError(
                f"no topic has the role {role!r}: use {', '.join(Topics._fields)}"
            )
        for name in (self.app, *self.topics):
            validate_name(name)
        if len(set(self.topics)) < len(self.topics):
            raise InvalidSettingsError("each role needs a topic of its own")
        for name in self.client_settings:
            if name.replace("_", ".") in FIXED_SETTINGS:
                raise InvalidSettingsError(
                    f"{name} cannot be set: the delivery guarantees depend on it"
                )
        self._validate_security()

    def _validate_security(self) -> None:
        """Reject credentials that the protocol would ignore, since the traffic is unprotected."""
        if (self.sasl_username or self.sasl_password) and not self.uses_sasl:
            raise InvalidSettingsError(
                "a SASL user needs --security-protocol SASL_SSL or SASL_PLAINTEXT"
            )
        if (self.tls_ca or self.tls_certificate) and not self.security_protocol.endswith("SSL"):
            raise InvalidSettingsError("TLS files need --security-protocol SSL or SASL_SSL")
        if self.sasl_token_provider and not (
            self.uses_sasl and self.sasl_mechanism == "OAUTHBEARER"
        ):
            raise InvalidSettingsError(
                "a token provider needs --sasl-mechanism OAUTHBEARER, "
                "and --security-protocol SASL_SSL or SASL_PLAINTEXT"
            )
        needs_password = self.uses_sasl and self.sasl_mechanism.startswith(("PLAIN", "SCRAM"))
        if needs_password and not (self.sasl_username and self.sasl_password):
            raise InvalidSettingsError(
                f"{self.sasl_mechanism} needs --sasl-username and --sasl-password"
            )

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @property
    def topics(self) -> Topics:
        return Topics(
            *(self.topic_names.get(role, self.qualify_name(role)) for role in Topics._fields)
        )

    def get_topic_settings(self, role: str) -> dict[str, str]:
        """Return the `topic_settings` of `role`. Those that name it override the others."""
        settings = self.topic_settings
        return {name: value for name, value in settings.items() if ":" not in name} | {
            name.removeprefix(f"{role}:"): value
            for name, value in settings.items()
            if name.startswith(f"{role}:")
        }

    def qualify_name(self, suffix: str) -> str:
        """Return `APP.suffix`, for a topic, group or transactional id. One ACL can cover all."""
        return f"{self.app}.{suffix}"


def validate_name(name: str) -> None:
    """Raise InvalidSettingsError unless `name` is a valid topic name."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise InvalidSettingsError(
            f"{name!r} is not a Kafka name: use up to 249 of A-Z a-z 0-9 . _ -"
        )
