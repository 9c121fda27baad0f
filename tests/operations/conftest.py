import subprocess
from types import SimpleNamespace

import pytest

from devkit import tools
from devkit.commands import ToolUnavailableError, require_program
from devkit.kafka.cluster import Cluster

PASSWORD = "correct-horse-9137"
_SECURITY_PACKAGE = "org.apache.kafka.common.security"


@pytest.fixture(scope="session")
def tool():
    def find_program(program):
        try:
            return tools.find_tool(program)
        except ToolUnavailableError as missing:
            pytest.skip(str(missing))

    return find_program


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A directory with ca.crt, and with NAME.crt, NAME.key and the combined NAME.pem for a server and a client."""
    directory = tmp_path_factory.mktemp("certificates")
    try:
        openssl = require_program("openssl")
    except ToolUnavailableError as missing:
        pytest.skip(str(missing))

    def create_certificate(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
        command = [openssl, "req", "-x509", *key, "-days", "2", "-subj", f"/CN={name}", "-out", f"{name}.crt"]
        subprocess.run([*command, *options], cwd=directory, check=True, capture_output=True)
        (directory / f"{name}.pem").write_text(
            "".join((directory / f"{name}.{end}").read_text() for end in ("key", "crt"))
        )

    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    create_certificate("ca", "-noenc", "-addext", "keyUsage=keyCertSign")
    create_certificate("stranger", "-noenc")
    create_certificate("server", "-noenc", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    create_certificate("client", "-passout", f"pass:{PASSWORD}", *signed)
    return directory


@pytest.fixture(scope="session")
def secured(certificates):
    """A broker with an authorizer. `open` is unauthenticated; the user `guest` has only the ACLs that tests grant."""
    users, broker_login = (
        f'user_app="{PASSWORD}" user_guest="{PASSWORD}"',
        'unsecuredLoginStringClaim_sub="broker"',
    )
    sasl = "listener.name.sasl_ssl"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.crt",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        f"{sasl}.plain.sasl.jaas.config": f"{_SECURITY_PACKAGE}.plain.PlainLoginModule required {users};",
        f"{sasl}.scram-sha-256.sasl.jaas.config": f"{_SECURITY_PACKAGE}.scram.ScramLoginModule required;",
        f"{sasl}.scram-sha-512.sasl.jaas.config": f"{_SECURITY_PACKAGE}.scram.ScramLoginModule required;",
        f"{sasl}.oauthbearer.sasl.jaas.config": (
            f"{_SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required {broker_login};"
        ),
        # With reauthentication enabled, the broker closes a connection whose token has expired.
        f"{sasl}.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:app;User:CN=client",
    }
    scram = [f"--add-scram=SCRAM-SHA-{bits}=[name=app,password={PASSWORD}]" for bits in (256, 512)]
    try:
        cluster = Cluster(
            properties=properties, listeners={"SASL_SSL": "SASL_SSL", "SSL": "SSL"}, format_args=scram
        )
    except ToolUnavailableError as missing:
        pytest.skip(str(missing))

    def build_kafka_settings(listener="SASL_SSL", **security):
        return {
            "bootstrap": cluster.get_address(listener),
            "security": {"ca_file": str(certificates / "ca.crt"), **security},
        }

    with cluster:
        yield SimpleNamespace(
            open=cluster.bootstrap,
            kafka=build_kafka_settings,
            password=PASSWORD,
            scram=build_kafka_settings(mechanism="SCRAM-SHA-512", username="app", password=PASSWORD),
        )
