"""The token cache. test_security.py uses it on a real broker."""

from unittest.mock import Mock

import pytest

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors.kafka.adapters.base import TransientKafkaError
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.adapters.token_provider import TokenCache
from stream_alp_connectors.kafka.config import KafkaConfig

NOW = 1_800_000_000
OAUTH = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}


@pytest.mark.parametrize("result", ["abc", ("abc", NOW + 60.0), ("abc", (NOW + 60) * 1000)])
def test_expiry_is_in_seconds_or_milliseconds_or_absent(result):
    assert TokenCache(lambda: result, lambda: NOW).get_token() == ("abc", NOW + 60)


@pytest.mark.parametrize(
    "result",
    [None, "", b"secret", "secret\x01x=1", "secret\n", ("secret", 900), ("secret", float("nan"))],
)
def test_invalid_result_is_reported_without_the_token(result):
    with pytest.raises(TransientKafkaError, match="token provider failed") as error:
        TokenCache(lambda: result, lambda: NOW).get_token()
    assert "secret" not in str(error.value)


def test_token_is_renewed_halfway_and_outlasts_a_short_outage(caplog):
    get_time = Mock()
    provider = Mock(side_effect=["first", OSError("down"), OSError("down"), "second"])
    cache = TokenCache(provider, get_time)

    def get_value(seconds):
        get_time.return_value = NOW + seconds
        return cache.get_token().value

    assert [get_value(seconds) for seconds in (0, 29, 30, 30.5)] == ["first"] * 4
    assert provider.call_count == 2
    with pytest.raises(TransientKafkaError, match="OSError: down"):
        get_value(60)
    assert get_value(61) == "second"
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sasl_token_provider": "os:getcwd"}, "needs --sasl-mechanism OAUTHBEARER"),
        (OAUTH | {"sasl_token_provider": "absent_module:get"}, "cannot import .*PYTHONPATH"),
        (OAUTH | {"sasl_token_provider": "os:sep"}, "is not a function"),
        (OAUTH | {"client": "kafka-python"}, "needs --sasl-token-provider"),
    ],
)
def test_unusable_provider_is_rejected_before_connecting(fields, message, closed_port):
    with pytest.raises(InvalidSettingsError, match=message):
        create_client(KafkaConfig(f"127.0.0.1:{closed_port}", "app", **fields))
