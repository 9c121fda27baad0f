"""Tests of the settings loader: layering, variable expansion and validation."""

import random
from pathlib import Path

import msgspec
import pytest

from streamflow.activity_protocol import Retry
from streamflow.config.settings_loader import derive_app_name, load_settings
from streamflow.findings import Findings
from streamflow.settings import Kafka, Settings


@pytest.fixture
def load_from_text(tmp_path):
    directory = tmp_path / "shop"
    directory.mkdir()

    def load_from_text(text="", environ=None, **overrides):
        (directory / "streamflow.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        findings = Findings()
        settings, load_from_text.sections = load_settings(directory, findings, overrides, environ or {})
        return settings, list(findings)

    load_from_text.directory = directory
    return load_from_text


def test_empty_file_yields_defaults(load_from_text):
    assert load_from_text("# nothing yet\n") == (
        Settings("shop", str(load_from_text.directory / ".streamflow")),
        [],
    )


def test_layer_overrides_only_its_own_settings(load_from_text):
    text = "shards: 2\ncheckpoint: 1m\nkafka: {bootstrap: 'file:1', compression: lz4, session_timeout: 6s}"
    environ = {"STREAMFLOW_SHARDS": "3", "STREAMFLOW_KAFKA_COMPRESSION": "zstd", "STREAMFLOW_KAFKA": "env:1"}
    settings, findings = load_from_text(text, environ, kafka="option:1", data_dir=None)
    assert not findings
    assert (settings.shards, settings.checkpoint_ms) == (3, 60_000)
    assert settings.kafka == Kafka("option:1", compression="zstd", session_timeout_ms=6000)


def test_empty_string_unsets_optional_setting(load_from_text):
    assert load_from_text("kafka: a:1", kafka="")[0].kafka.bootstrap is None


def test_overrides_accept_structs_and_milliseconds(load_from_text):
    settings, findings = load_from_text(
        kafka=Kafka("a:1", properties={"x": "1"}), checkpoint_ms=5, limits={"cost": 9}
    )
    assert not findings
    assert (settings.kafka, settings.checkpoint_ms, settings.limits.cost) == (
        Kafka("a:1", properties={"x": "1"}),
        5,
        9,
    )


def test_data_dir_resolves_against_app_or_working_directory(load_from_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_from_text("data_dir: d")[0].data_dir == str(load_from_text.directory / "d")
    assert load_from_text("data_dir: d", {"STREAMFLOW_DATA_DIR": "e"})[0].data_dir == str(tmp_path / "e")


def test_kafka_properties_are_converted_to_strings(load_from_text):
    text = "kafka:\n  bootstrap: [a:1, b:2]\n  properties: {linger.ms: 5, enable.x: true, sasl.username: 007}"
    settings, _ = load_from_text(text, {"STREAMFLOW_KAFKA_PROPERTIES_SASL_PASSWORD": "p${x}"})
    assert settings.kafka.bootstrap == "a:1,b:2"
    assert settings.kafka.properties == {
        "linger.ms": "5",
        "enable.x": "true",
        "sasl.username": "007",
        "sasl.password": "p${x}",
    }


def test_file_expands_environment_variables(load_from_text):
    text = "shards: ${N:-2}\nhttp: {token: 'a${T}$${T}'}\nkafka: ${BROKER}"
    settings, [finding] = load_from_text(text, {"T": "-b-"})
    assert (settings.shards, settings.http.token) == (2, "a-b-${T}")
    assert (finding.severity, finding.code, finding.location.line) == ("warning", "unset_variable", 3)


def test_language_sections_are_returned_separately(load_from_text):
    _, findings = load_from_text("catalog: {models: {}}\nwiring: {x: '${Y}'}\nhttp: {token: hush}")
    assert not findings
    assert load_from_text.sections == {"catalog": {"models": {}}, "wiring": {"x": "${Y}"}}
    assert load_from_text.sections.get_key_location("wiring").line == 2


def test_remote_activity_retry_policy_is_parsed(load_from_text):
    text = "remote_activities:\n  a.B:\n    requests: q\n    replies: r\n"
    text += "    retry: {attempts: 2, initial: 5s, only: [timeout]}"
    settings, findings = load_from_text(text)
    assert not findings
    assert settings.remote_activities["a.B"].retry == Retry(2, 5000, only=frozenset({"timeout"}))


@pytest.mark.parametrize(
    ("text", "position", "expected_text"),
    [
        ("shard: 3", (1, 1), 'did you mean "shards"?'),
        ("dataDir: x", (1, 1), 'did you mean "data_dir"?'),
        ("catalogue: {}", (1, 1), 'did you mean "catalog"?'),
        ("kafka:\n  compresion: lz4", (2, 3), 'did you mean "compression"?'),
        ("kafka:\nbootstrap: a:1", (2, 1), 'belongs under "kafka:"'),
        ("kafka.bootstrap: a:1", (1, 1), 'belongs under "kafka:"'),
        ("kafka:\n  shards: 2", (2, 3), "belongs at the top level"),
        ("kafka:\n  sasl.username: me", (2, 3), 'belong under "properties:"'),
        ("shards: 1\nshards: 2", (2, 1), "duplicate key, first defined on line 1"),
        ("commit: 1s\ncommit_ms: 5", (2, 1), "are the same setting"),
        ("shards: 0", (1, 9), "an integer of at least 1"),
        ("shards: four", (1, 9), "an integer"),
        ("shards: 5000", (1, 9), "at most 1024"),
        ("checkpoint: 10", (1, 13), "a number and a unit"),
        ("partitioner: murmur", (1, 14), 'did you mean "murmur2"?'),
        ("kafka: {skip_lost_input: maybe}", (1, 26), "true or false"),
        ("limits: 5", (1, 9), "must be a map"),
        ("name: my shop", (1, 7), "only ASCII letters"),
        ("topics: {names: {a: b/c}}", (1, 21), "only ASCII letters"),
        ("remote_activities: {a: {requests: q}}", (1, 24), "requires replies"),
        ("- a", (1, 1), "must be a map"),
        ("a: [", (2, 1), "indent with spaces"),
    ],
)
def test_invalid_setting_reports_location_and_hint(load_from_text, text, position, expected_text):
    _, [finding] = load_from_text(text)
    assert finding.severity == "error"
    assert (finding.location.file, finding.location.line, finding.location.column) == (
        "streamflow.yaml",
        *position,
    )
    assert expected_text in f"{finding.message} {finding.hint}"


def test_findings_name_variable_and_ignore_unrelated_variables(load_from_text):
    environ = {
        "STREAMFLOW_SHARDS": "x",
        "STREAMFLOW_DATADIR": "d",
        "STREAMFLOW_SERVICE_HOST": "h",
        "STREAMFLOW_NAME": "",
    }
    _, findings = load_from_text("", environ)
    assert [(finding.severity, finding.location.file, finding.hint) for finding in findings] == [
        ("warning", "$STREAMFLOW_DATADIR", "did you mean STREAMFLOW_DATA_DIR?"),
        ("error", "$STREAMFLOW_SHARDS", None),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_with_bom_and_crlf_is_parsed(load_from_text, encoding):
    settings, findings = load_from_text(
        "\r\nshards: 2  \r\n\r\nkafka:\r\n  skip_lost_input: Yes\r\n".encode(encoding)
    )
    assert (settings.shards, settings.kafka.skip_lost_input, findings) == (2, True, [])


def test_default_names_are_valid_topic_names_and_distinct():
    assert derive_app_name(Path("/x/Mes commandes été")) == "Mes-commandes-ete"
    assert derive_app_name(Path("/x/заказы")) != derive_app_name(Path("/x/счета"))
    assert derive_app_name(Path("/x/заказы")).startswith("app-")


def test_random_documents_do_not_crash_loader(load_from_text):
    names = [
        "kafka",
        "topics",
        "limits",
        "names",
        "internal",
        "properties",
        "shards",
        "commit",
        "name",
        "http",
    ]
    names += [
        "remote_activities",
        "retry",
        "attempts",
        "requests",
        "replies",
        "input",
        "only",
        "bootstrap",
        "data_dir",
    ]
    rng = random.Random(1)

    def generate_value(depth):
        if depth < 4 and rng.random() < 0.6:
            return (
                "{" + ", ".join(f"{name}: {generate_value(depth + 1)}" for name in rng.sample(names, 4)) + "}"
            )
        return rng.choice(
            ["1", "-1", "x", "''", "null", "true", "[a, null, {}]", "1.5", "2s", "'${X}'", "[]"]
        )

    for _ in range(300):
        settings, _ = load_from_text(generate_value(0))
        assert isinstance(settings, Settings)


def test_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()

    def iter_setting_names(struct, prefix=""):
        for field in msgspec.structs.fields(struct):
            if isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
                yield from iter_setting_names(field.type, f"{prefix}{field.name}.")
            else:
                yield prefix + field.name.removesuffix("_ms")

    assert [name for name in iter_setting_names(Settings) if f"| `{name}` |" not in manual] == []
