import subprocess
import sys
import tempfile

import click
import pytest
from click.testing import CliRunner

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors.cli.config import read_config_and_variables
from stream_alp_connectors.cli.options.kafka import kafka_options
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.worker_identity import claim_identity


def parse_options(line, **variables):
    configs = []
    command = click.command("probe")(
        kafka_options(lambda **options: configs.extend(options.values()))
    )
    read_config_and_variables(click.Group(commands=[command]))
    result = CliRunner().invoke(command, line, env=variables, catch_exceptions=False)
    return configs[0] if configs else result.output


def test_flags_and_variables_form_one_config():
    assert parse_options("") is None
    assert "go together" in parse_options("--bootstrap b:1")
    assert "NAME=VALUE" in parse_options("--bootstrap b:1 --app a --topic events")
    kafka_config = parse_options(
        "--app a --topic events=mail --security-protocol SASL_SSL --sasl-username u"
        " --client-setting sasl.oauthbearer.client.secret=hush=",
        STREAM_ALP_BOOTSTRAP="b:1",
        STREAM_ALP_SASL_PASSWORD="hush",
    )
    assert kafka_config.topics[:2] == ("mail", "a.predictions")
    assert kafka_config.sasl_password == "hush"
    assert kafka_config.client_settings == {"sasl.oauthbearer.client.secret": "hush="}
    assert "hush" not in repr(kafka_config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topic_names": {"evnts": "x"}}, "no topic has the role 'evnts'"),
        ({"topic_names": {"events": "a b"}}, "not a Kafka name"),
        ({"topic_names": {"events": "app.predictions"}}, "a topic of its own"),
        ({"client_settings": {"isolation_level": "read_uncommitted"}}, "guarantees depend"),
        ({"sasl_password": "x"}, "needs --security-protocol"),
        ({"tls_ca": "ca.pem"}, "need --security-protocol"),
        ({"security_protocol": "SASL_SSL"}, "needs --sasl-username"),
    ],
)
def test_invalid_config_is_rejected(options, message):
    with pytest.raises(InvalidSettingsError, match=message):
        KafkaConfig("b:1", "app", **options)


def test_options_import_no_client():
    code = "import sys, stream_alp_connectors.cli.commands.backup; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"kafka", "confluent_kafka", "numba", "numpy"} & set(loaded)


@pytest.mark.parametrize("name", [None, "pod"])
def test_identity_is_unique_and_stable_across_restarts(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with claim_identity("app", name) as first, claim_identity("app", name) as second:
        assert first != second
    with claim_identity("app", name) as restarted:
        assert restarted == first
