"""TLS, SASL and the documented ACLs, on a broker that enforces them."""

import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from kafka import admin as acl

from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Erase
from stream_alp.messages.records import Answer, Event
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.kafka.adapters.base import FatalKafkaError
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.backup import write_backup
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.broker.fixtures import start_broker_or_skip
from tests.connectors.cli.support import run_cli
from tests.connectors.kafka.cluster import build_command
from tests.connectors.kafka.support import (
    CLIENTS,
    create_admin_client,
    generate_events,
    generate_examples,
    run_test_worker,
)
from tests.connectors.kafka.token_providers import create_token
from tests.waiting import wait_until

pytestmark = [pytest.mark.broker, pytest.mark.slow, pytest.mark.parametrize("library", CLIENTS)]

ROLES = ("worker", "sender", "server", "teacher", "viewer", "owner", "provisioner")
PASSWORD = "correct-horse"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")


def create_certificate(directory, name, *options):
    key, certificate = directory / f"{name}.key", directory / f"{name}.pem"
    request = "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    files = ["-subj", f"/CN={name}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files, *options], check=True, capture_output=True)
    return key.read_text() + certificate.read_text()


@pytest.fixture(scope="module")
def secure_broker():
    broker = start_broker_or_skip(protocols=("SSL", "SASL_SSL", "SASL_PLAINTEXT"))
    directory = broker.directory
    keys = create_certificate(
        directory, "broker", "-nodes", "-addext", "subjectAltName=IP:127.0.0.1"
    )
    (directory / "keystore.pem").write_text(keys)
    create_certificate(directory, "root", "-passout", f"pass:{PASSWORD}")
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("root", *ROLES))
    security = "org.apache.kafka.common.security"
    broker.properties |= {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:root;User:CN=root",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "root.pem",
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(("PLAIN", "OAUTHBEARER", *SCRAM)),
    }
    for listener in ("listener.name.sasl_ssl", "listener.name.sasl_plaintext"):
        plain = f"{security}.plain.PlainLoginModule required {users};"
        broker.properties[f"{listener}.plain.sasl.jaas.config"] = plain
        oauth = f"{security}.oauthbearer.OAuthBearerLoginModule required"
        oauth += ' unsecuredLoginStringClaim_sub="broker";'
        broker.properties |= {
            f"{listener}.oauthbearer.sasl.jaas.config": oauth,
            # With this, a session ends when its token expires.
            f"{listener}.oauthbearer.connections.max.reauth.ms": 3_600_000,
        }
        for mechanism in SCRAM:
            scram = f"{security}.scram.ScramLoginModule required;"
            broker.properties[f"{listener}.{mechanism.lower()}.sasl.jaas.config"] = scram
    with broker, create_admin_client(broker.bootstrap) as admin:
        for mechanism in SCRAM:
            credential = acl.UserScramCredentialUpsertion("root", mechanism, PASSWORD)
            admin.alter_user_scram_credentials([credential])
        yield broker


def create_user_config(broker, app, library, user, protocol="SASL_SSL", mechanism="PLAIN"):
    tls = {"tls_ca": str(broker.directory / "broker.pem")} if protocol.endswith("SSL") else {}
    if protocol == "SSL":
        files = broker.directory / f"{user}.pem", broker.directory / f"{user}.key"
        login = {"tls_certificate": str(files[0]), "tls_key": str(files[1])}
        login["tls_key_password"] = PASSWORD
    else:
        login = {"sasl_mechanism": mechanism, "sasl_username": user, "sasl_password": PASSWORD}
    address = broker.get_address(protocol)
    return KafkaConfig(address, app, client=library, security_protocol=protocol, **tls, **login)


def read_documented_acls(app):
    page = (Path(__file__).parents[3] / "docs" / "kafka.md").read_text()
    row = r"^\| ([a-z ]+) \| (topic|group|transactional id) \| (\w+) \| (.+) \|$"
    for role, resource, operation, names in re.findall(row, page, re.MULTILINE):
        users = [role] if role in ROLES else set(ROLES) - {role.removeprefix("all but ")}
        allowed = acl.ACLOperation[re.sub(r"\B([A-Z])", r"_\1", operation).upper()]
        for name in names.replace("`", "").split():
            pattern = acl.ResourcePattern(
                acl.ResourceType[resource.replace(" ", "_").upper()],
                f"{app}.{name.removesuffix('*')}",
                acl.ACLResourcePatternType["PREFIXED" if name.endswith("*") else "LITERAL"],
            )
            for user in users:
                yield acl.ACL(f"User:{user}", "*", allowed, acl.ACLPermissionType.ALLOW, pattern)


def grant_acls(broker, app, acls):
    kinds = acl.ResourceType.ANY, None, acl.ACLResourcePatternType.ANY
    any_acl = acl.ACLFilter(
        None,
        None,
        acl.ACLOperation.ANY,
        acl.ACLPermissionType.ANY,
        acl.ResourcePatternFilter(*kinds),
    )
    with create_admin_client(broker.bootstrap) as admin:
        assert not admin.create_acls(acls)["failed"]

        def list_app_acls():
            all_acls = admin.describe_acls(any_acl)[0]
            return [x for x in all_acls if x.resource_pattern.resource_name.startswith(f"{app}.")]

        wait_until(lambda: len(list_app_acls()) == len(acls))


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SSL", None),
        ("SASL_SSL", "SCRAM-SHA-256"),
        ("SASL_SSL", "SCRAM-SHA-512"),
        ("SASL_PLAINTEXT", "PLAIN"),
    ],
)
def test_worker_runs_over_each_protocol(secure_broker, app, library, protocol, mechanism):
    kafka_config = create_user_config(secure_broker, app, library, "root", protocol, mechanism)
    create_service(kafka_config, Settings(), 1)
    with KafkaServiceClient(kafka_config) as service, run_test_worker(kafka_config) as worker:
        service.send_events(generate_events(20)[0])
        wait_until(lambda: worker.predictions.total() == 20 and service.read_state().request_count)


def test_token_provider_outlasts_its_tokens_and_an_outage(secure_broker, app, library, caplog):
    tls_ca, address = (
        str(secure_broker.directory / "broker.pem"),
        secure_broker.get_address("SASL_SSL"),
    )
    expiry_times, failure_times, is_down = [], [], False

    def provide_token():
        if is_down:
            failure_times.append(time.time())
            raise OSError("no identity provider")
        token, expiry_ms = create_token("root", lifetime_seconds=3)
        expiry_times.append(expiry_ms / 1000)
        return token, expiry_ms

    kafka_config = KafkaConfig(
        address,
        app,
        client=library,
        security_protocol="SASL_SSL",
        sasl_mechanism="OAUTHBEARER",
        sasl_token_provider=provide_token,
        tls_ca=tls_ca,
    )
    flags = ["--security-protocol", "SASL_SSL", "--sasl-mechanism", "OAUTHBEARER"]
    flags += ["--sasl-token-provider", f"{create_token.__module__}:create_token"]
    flags += ["--sasl-token-argument", "root", "--tls-ca", tls_ca, "--features", "words"]
    run_cli("init", "--bootstrap", address, "--app", app, "--client", library, *flags)
    assert not secure_broker.find_files_containing("create_token")
    plain_config = KafkaConfig(secure_broker.bootstrap, app, client=library)
    with KafkaServiceClient(plain_config) as service, run_test_worker(kafka_config) as worker:
        service.send_events(generate_events(20)[0])
        wait_until(lambda: worker.predictions.total() == 20)
        is_down = True
        wait_until(lambda: failure_times and failure_times[-1] > max(expiry_times) + 1, "an outage")
        is_down = False
        service.send_events(generate_events(20, seed=1)[0])
        service.send_labels(generate_examples(2, seed=2))
        wait_until(lambda: worker.predictions.total() == 40 and worker.labels.total() == 2)
    assert "no identity provider" in caplog.text


def test_rejected_token_is_reported(secure_broker, app, library):
    kafka_config = KafkaConfig(
        secure_broker.get_address("SASL_PLAINTEXT"),
        app,
        client=library,
        security_protocol="SASL_PLAINTEXT",
        sasl_mechanism="OAUTHBEARER",
        sasl_token_provider=lambda: create_token("root", lifetime_seconds=-60)[0],
        connect_timeout_seconds=2,
    )
    with pytest.raises(StreamAlpError, match=r"(?i)authentication"):
        create_client(kafka_config)


def test_each_role_works_with_its_documented_acls(secure_broker, app, library, tmp_path, caplog):
    grant_acls(secure_broker, app, list(read_documented_acls(app)))
    users = {role: create_user_config(secure_broker, app, library, role) for role in ROLES}
    caplog.set_level("DEBUG")
    create_service(users["provisioner"], Settings(classes=CLASSES), 2)
    with (
        run_test_worker(users["worker"], purge_check_interval_seconds=0.05) as worker,
        KafkaServiceClient(users["sender"]) as sender,
        KafkaServiceClient(users["teacher"]) as teacher,
        KafkaServiceClient(users["owner"]) as owner,
    ):
        sender.send_events([*generate_events(20)[0], Event("no content", "task")])
        subscription = teacher.subscribe_to_requests("oracle")
        request = wait_until(lambda: subscription.poll(0.1))[0]
        teacher.send_labels([Answer(request.request, "ham"), *generate_examples(2, seed=1)])
        subscription.acknowledge()
        wait_until(lambda: teacher.read_state().labeled_count == 3 and worker.dead_letters)
        owner.submit_command(Erase("erase", request.task))
        assert all("up to" in line for line in owner.describe_remaining_copies()[:7])
        # The worker's heartbeat follows the three labels, and then the worker deletes it.
        with create_client(users["provisioner"]) as client:
            wait_until(lambda: client.get_offset(f"{app}.labels", 0, "log_start") > 3)
        assert write_backup(users["viewer"], tmp_path / "backup.gz").erasure_position
        with pytest.raises(FatalKafkaError, match=r"(?i)labels.*authorization"):
            sender.send_labels(generate_examples(1))
    assert not [x for x in caplog.messages if re.search("(?i)authoriz.*retrying", x)]
    assert PASSWORD not in caplog.text
    assert request.text not in caplog.text


@pytest.mark.parametrize("omitted", ["scorers", "scorer.", "predictions"])
def test_missing_acl_stops_the_worker(secure_broker, app, library, omitted):
    name = f"{app}.{omitted}"
    acls = [x for x in read_documented_acls(app) if x.resource_pattern.resource_name != name]
    grant_acls(secure_broker, app, acls)
    create_service(create_user_config(secure_broker, app, library, "provisioner"), Settings(), 1)
    kafka_config = create_user_config(secure_broker, app, library, "worker")
    with (
        pytest.raises(FatalKafkaError, match=r"(?i)authoriz"),
        run_test_worker(kafka_config) as worker,
    ):
        wait_until(worker.context.stop.is_set, "the worker to stop")


def test_worker_without_write_on_labels_warns_and_continues(secure_broker, app, library, caplog):
    labels, write = f"{app}.labels", acl.ACLOperation.WRITE
    acls = read_documented_acls(app)
    grant_acls(
        secure_broker,
        app,
        [x for x in acls if (x.resource_pattern.resource_name, x.operation) != (labels, write)],
    )
    users = {role: create_user_config(secure_broker, app, library, role) for role in ROLES}
    create_service(users["provisioner"], Settings(), 1)
    with (
        run_test_worker(users["worker"], purge_check_interval_seconds=0.05),
        KafkaServiceClient(users["owner"]) as owner,
    ):
        owner.submit_command(Erase("first", "task"))
        wait_until(lambda: f"erased text stays in {labels}" in caplog.text)
        owner.submit_command(Erase("second", "task"))


def test_wrong_password_prints_a_one_line_error(secure_broker, app, library):
    kafka_config = create_user_config(secure_broker, app, library, "root")
    flags = ["--security-protocol", "SASL_SSL", "--tls-ca", kafka_config.tls_ca]
    flags += ["--sasl-username", "root", "--sasl-password", "guess"]
    if library == "kafka-python":
        # It retries a failed authentication until this timeout.
        flags += ["--client-setting", "bootstrap.timeout.ms=4000"]
    result = subprocess.run(
        build_command(kafka_config, "status", *flags), capture_output=True, text=True
    )
    assert result.returncode == 1
    assert re.fullmatch(r"Error: cannot connect to Kafka .*(?i:authentication).*\n", result.stderr)
    assert "guess" not in result.stderr


def test_certificate_from_another_authority_is_rejected(secure_broker, app, library):
    kafka_config = create_user_config(secure_broker, app, library, "root")
    with pytest.raises(StreamAlpError, match="certificate verify failed"):
        create_client(
            replace(
                kafka_config,
                tls_ca=str(secure_broker.directory / "root.pem"),
                connect_timeout_seconds=3,
            )
        )
