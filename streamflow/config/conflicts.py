"""Detects settings that are individually well typed but invalid in combination.

Messages omit values that may be secret.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from streamflow.durations import parse_time
from streamflow.settings import Binding, SchemaRegistry, Security, Settings

Conflicts = Iterator[tuple[str, str]]
"""Pairs of a configured setting's path and the message text that follows the path."""

_FIELD_PATH_PATTERN = r"(?!\$\.)[^.]+(\.[^.]+)*"
_COMMON_SELECTOR_PATTERN = r"header\..+|value(\.[^.]+)+|cloudevent\.[a-z0-9]+"
_COMMON_SELECTOR_FORMS = "header.NAME, value.FIELD, cloudevent.ATTRIBUTE"
_SELECTOR_SYNTAX = {
    "type": (f"{_COMMON_SELECTOR_PATTERN}|schema", f"{_COMMON_SELECTOR_FORMS} or schema"),
    "key": (rf"{_COMMON_SELECTOR_PATTERN}|key(\.[^.]+)*", f"{_COMMON_SELECTOR_FORMS}, key or key.FIELD"),
    "id": (f"{_COMMON_SELECTOR_PATTERN}|none", f"{_COMMON_SELECTOR_FORMS} or none"),
    "data": (r"value(\.[^.]+)*", "value or value.FIELD"),
}
_REQUIRED_COMPANIONS = {
    "certificate_file": "key_file",
    "key_file": "certificate_file",
    "key_password": "key_file",
    "token_url": "client_id",
    "client_id": "token_url",
    "client_secret": "token_url",
    "scope": "token_url",
}


def find_conflicts(settings: Settings) -> Conflicts:
    yield from _find_missing_companions("kafka.security", settings.kafka.security)
    yield from _find_missing_companions("schema_registry", settings.schema_registry)
    yield from (
        (f"kafka.security.{name}", problem)
        for name, problem in _find_security_conflicts(settings.kafka.security)
    )
    for url in filter(None, (settings.schema_registry.url or "").split(",")):
        if not re.match(r"https?://[^/]", url.strip()):
            yield "schema_registry.url", "must begin with https:// or http://"
        elif re.match(r"https?://[^/]*@", url.strip()):
            yield "schema_registry.url", "must not contain credentials: set username and password instead"
    for event, field_path in settings.time.fields.items():
        if not re.fullmatch(_FIELD_PATH_PATTERN, field_path):
            yield (
                f"time.fields.{event}",
                f"must be a field name or a dotted path, such as at or order.created, got {field_path[:60]!r}",
            )
    topic_by_event: dict[str, str] = {}
    for topic, binding in settings.topics.bindings.items():
        path = f"topics.bindings.{topic}"
        yield from ((path + name, problem) for name, problem in _find_binding_conflicts(binding))
        for event in (*binding.events, *binding.names):
            other_topic = settings.topics.names.get(event) or topic_by_event.setdefault(event, topic)
            if other_topic != topic:
                yield (
                    path,
                    f"carries {event}, which is also mapped to {other_topic}: an event type has one topic",
                )


def _find_missing_companions(path: str, section: Security | SchemaRegistry) -> Conflicts:
    """Report settings that require another one. ``username`` and ``password`` are checked only on connection,
    so that ``verify`` runs without credentials."""
    for name, required_name in _REQUIRED_COMPANIONS.items():
        if getattr(section, name, None) and not getattr(section, required_name):
            yield f"{path}.{name}", f"requires {path}.{required_name}"


def _find_security_conflicts(security: Security) -> Conflicts:
    bearer = security.mechanism == "oauthbearer"
    if security.username and (bearer or not security.mechanism):
        yield "username", "requires the mechanism PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
    for name in ("token_file", "token_url"):
        if getattr(security, name) and not bearer:
            yield name, "requires the mechanism OAUTHBEARER"
    if security.token_file and security.token_url:
        yield "token_file", "and token_url are mutually exclusive: remove one"
    if security.tls is False and (security.ca_file or security.certificate_file):
        yield "tls", "is false, so ca_file and certificate_file would be ignored"


def _find_binding_conflicts(binding: Binding) -> Conflicts:
    for name, (pattern, forms) in _SELECTOR_SYNTAX.items():
        selector = getattr(binding, name)
        if selector is None:
            continue
        if not re.fullmatch(pattern, selector):
            yield f".{name}", f"must be written as {forms}, got {selector[:60]!r}"
        elif selector.startswith("cloudevent.") and not binding.cloudevents:
            yield f".{name}", "requires cloudevents: binary or cloudevents: structured in the same binding"
    if binding.type == "schema" and binding.format == "json":
        yield ".type", 'can be "schema" only if format is avro, protobuf or json-schema, but format is json'
    if not (binding.events or binding.names):
        yield "", "requires events: the app's event types that the topic carries"
    external_names = [binding.names.get(event, event) for event in {*binding.events, *binding.names}]
    if len(set(external_names)) < len(external_names):
        duplicate_name = min(name for name in external_names if external_names.count(name) > 1)
        yield ".names", f"maps two event types to the same name, {duplicate_name[:60]!r}"
    if binding.since:
        try:
            parse_time(binding.since)
        except ValueError as error:
            yield ".since", f"is invalid: {error}"
