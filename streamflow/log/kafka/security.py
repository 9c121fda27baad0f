"""Translates the ``kafka.security`` settings to librdkafka properties."""

from __future__ import annotations

import re
import time
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from streamflow.encoding import decode_utf8
from streamflow.errors import StreamflowError
from streamflow.settings import Kafka, SchemaRegistry, Security

TOKEN_REFRESH_INTERVAL_S = 60.0
"""Maximum interval between reads of a token file. An earlier token expiry shortens the interval."""

_PROPERTIES = {
    "ca_file": "ssl.ca.location",
    "certificate_file": "ssl.certificate.location",
    "key_file": "ssl.key.location",
    "key_password": "ssl.key.password",
    "username": "sasl.username",
    "password": "sasl.password",
    "token_url": "sasl.oauthbearer.token.endpoint.url",
    "client_id": "sasl.oauthbearer.client.id",
    "client_secret": "sasl.oauthbearer.client.secret",
    "scope": "sasl.oauthbearer.scope",
}
_SECRET_PROPERTY = re.compile(r"password|passphrase|secret|jaas|key\.pem|oauthbearer\.config")


def is_tls_enabled(security: Security) -> bool:
    implied = security.mechanism or security.ca_file or security.certificate_file
    return bool(implied) if security.tls is None else security.tls


def build_client_config(kafka: Kafka) -> dict[str, Any]:
    """Returns the librdkafka security properties, overridden by ``kafka.properties``."""
    security = kafka.security
    check_files_readable("kafka.security", security)
    config: dict[str, Any] = {
        name: strip_line_break(value)
        for field, name in _PROPERTIES.items()
        if (value := getattr(security, field))
    }
    if security.mechanism:
        config["security.protocol"] = "sasl_ssl" if is_tls_enabled(security) else "sasl_plaintext"
        config["sasl.mechanisms"] = security.mechanism.upper()
    elif is_tls_enabled(security):
        config["security.protocol"] = "ssl"
    if security.token_url:
        config["sasl.oauthbearer.method"] = "oidc"
    if path := security.token_file:
        _read_token_file(path)
        config["oauth_cb"] = lambda _: _read_token_file(path)
    config |= kafka.properties
    _check_credentials(security, config)
    return config


def strip_line_break(text: str) -> str:
    """Removes the trailing line break that ``echo`` adds to a secret."""
    return text.rstrip("\r\n")


def check_files_readable(path: str, section: Security | SchemaRegistry) -> None:
    for name, file in msgspec.structs.asdict(section).items():
        if file and name.endswith("_file"):
            try:
                Path(file).open("rb").close()
            except OSError as error:
                description = "the value is not a path" if "-----" in file or len(file) > 300 else file
                raise StreamflowError(
                    f"cannot read {path}.{name} ({description}): {error.strerror}"
                ) from None


def redact_secrets(text: str, config: Mapping[str, Any]) -> str:
    for name, value in config.items():
        if value and isinstance(value, str) and _SECRET_PROPERTY.search(name):
            text = text.replace(value, "***")
    return text


def _check_credentials(security: Security, config: Mapping[str, Any]) -> None:
    if security.mechanism == "oauthbearer":
        if not (security.token_file or any("oauthbearer" in name for name in config)):
            raise StreamflowError("OAUTHBEARER needs kafka.security.token_url or kafka.security.token_file")
        required = ["client_secret"] if security.token_url and "assertion" not in " ".join(config) else []
    else:
        required = ["username", "password"] if security.mechanism else []
    for name in required:
        if _PROPERTIES[name] not in config:
            raise StreamflowError(
                f"kafka.security.{name} is missing: set it, or STREAMFLOW_KAFKA_SECURITY_{name.upper()}"
            )


class _Claims(msgspec.Struct):
    exp: float


def _read_token_file(path: str) -> tuple[str, float]:
    """Returns the token in ``path`` and the Unix time by which librdkafka must request a new token."""
    try:
        token = decode_utf8(Path(path).read_bytes()).strip()
    except UnicodeDecodeError as error:
        raise StreamflowError(
            f"kafka.security.token_file ({path}) is not valid UTF-8 at byte {error.start}: save it as UTF-8"
        ) from None
    if not re.fullmatch(r"[A-Za-z0-9._~+/-]+=*", token):
        raise StreamflowError(f"kafka.security.token_file ({path}) must contain only a bearer token")
    now = time.time()
    try:
        expiry = msgspec.json.decode(urlsafe_b64decode(token.split(".")[1] + "=="), type=_Claims).exp
    except (IndexError, ValueError, msgspec.DecodeError):  # The token is not a JWT.
        return token, now + TOKEN_REFRESH_INTERVAL_S
    # An expired token is still returned, and reread in 2 seconds because the file may be renewed.
    return token, min(max(expiry, now + 2), now + TOKEN_REFRESH_INTERVAL_S)
