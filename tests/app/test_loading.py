"""Tests of App.load and verify."""

import pytest

import streamflow
from streamflow import App, DefinitionError, StreamflowError, activity, verify
from tests.app.samples import CHECKOUT, write_app

BROKEN = {"flows/broken.wiring.yaml": "hook: broken\nsteps:\n  a: {activity: payments.Chrage}\n"}


def test_app_directory_loads_and_runs(tmp_path):
    app = App.load(write_app(tmp_path / "café du coin", CHECKOUT))
    [event] = app.driver().send("checkout", "o1", {"total": 4})
    assert (event.type, event.data) == ("checkout.completed", {"charge": "ch-o1"})
    assert app.settings.name == "cafe-du-coin"
    assert sorted(path.name for path in app.directory.iterdir()) == sorted(CHECKOUT)


def test_activities_argument_overrides_discovered_activities(tmp_path):
    fake = activity("payments.Charge")(lambda body: {"id": "fake"})
    [event] = App.load(write_app(tmp_path, CHECKOUT), [fake]).driver().send("checkout", "o1", {"total": 4})
    assert event.data == {"charge": "fake"}


def test_definition_error_contains_all_findings(tmp_path):
    with pytest.raises(DefinitionError) as raised:
        App.load(write_app(tmp_path, CHECKOUT, BROKEN, {"streamflow.yaml": "shard: 1"}))
    assert [finding.location.file for finding in raised.value.findings] == [*BROKEN, "streamflow.yaml"]
    assert raised.value.findings == verify(tmp_path)


def test_settings_are_not_stored_with_the_version(tmp_path):
    app = App.load(write_app(tmp_path, CHECKOUT, {"streamflow.yaml": "http: {token: hush-hush}"}))
    assert b"hush-hush" not in app.version.packed


def test_load_rejects_empty_missing_and_file_paths(tmp_path):
    assert [finding.code for finding in verify(tmp_path)] == ["no_flows"]
    with pytest.raises(StreamflowError, match="does not exist"):
        App.load(tmp_path / "missing")
    with pytest.raises(StreamflowError, match="specify the directory"):
        App.load(write_app(tmp_path, CHECKOUT) / "checkout.wiring.yaml")


def test_verify_checks_single_file_against_enclosing_app(tmp_path):
    write_app(tmp_path, CHECKOUT, BROKEN)
    assert verify(tmp_path / "checkout.wiring.yaml") == []
    [finding] = verify(tmp_path / "flows/broken.wiring.yaml")
    assert (finding.severity, finding.hint) == ("error", 'did you mean "payments.Charge"?')


def test_verify_checks_standalone_file_in_isolation(tmp_path):
    write_app(
        tmp_path, BROKEN, {"flows/other.wiring.yaml": "hook: broken\nstep: 1", "flows/notes.txt": "hello"}
    )
    [finding] = verify(tmp_path / "flows/broken.wiring.yaml")
    assert (finding.severity, finding.location.file) == ("warning", "broken.wiring.yaml")
    assert [finding.code for finding in verify(tmp_path / "flows/notes.txt")] == ["no_flows"]


def test_remote_activity_request_is_published(tmp_path):
    remote = {"streamflow.yaml": "remote_activities:\n  payments.Charge: {requests: asks, replies: answers}"}
    assert [finding.code for finding in verify(write_app(tmp_path, CHECKOUT, remote))] == [
        "duplicate_activity"
    ]
    (tmp_path / "activities.py").unlink()
    driver = App.load(tmp_path).driver()
    driver.send("checkout", "o1", {"total": 4})
    assert [record.topic for record in driver.records] == ["asks"]


def test_activities_package_is_scanned_and_imports_sibling_modules(tmp_path):
    files = {
        "checkout.wiring.yaml": CHECKOUT["checkout.wiring.yaml"],
        "activities/shared.py": "from prices import PREFIX",
        "activities/cards/pay.py": """
            from streamflow import activity
            from ..shared import PREFIX

            @activity("payments.Charge")
            def charge(body):
                return {"id": PREFIX}
            """,
        "activities/again.py": "from activities.cards.pay import charge",
    }
    apps = [App.load(write_app(tmp_path / name, files, {"prices.py": f"PREFIX = {name!r}"})) for name in "ab"]
    results = [app.driver().send("checkout", "k", {"total": 1})[0].data for app in apps]
    assert results == [{"charge": "a"}, {"charge": "b"}]


def test_load_reimports_modified_activities(tmp_path):
    App.load(write_app(tmp_path, CHECKOUT))
    write_app(tmp_path, {"activities.py": CHECKOUT["activities.py"].replace("ch-", "new-")})
    assert App.load(tmp_path).driver().send("checkout", "k", {"total": 1})[0].data == {"charge": "new-k"}


@pytest.mark.parametrize(
    ("code", "line", "expected_text"),
    [
        ("def f(:", 2, "SyntaxError"),
        ("\nimport no_such_module", 3, "install it"),
        ("import json\njson.loads('x')", 3, "JSONDecodeError"),
        ("raise SystemExit(3)", 2, "SystemExit"),
        ("@activity('a', timeout=5)\ndef f(body): ...", 2, 'timeout="5s"'),
        ("@activity('a', pure=True, idempotent=False)\ndef f(body): ...", 2, "no side effects"),
        ("@activity('a')\ndef f(body, ctx, more): ...", 2, 'parameter "more" has no default'),
        ("@activity('a')\ndef f(body: 'Missing'): ...", 2, "must resolve"),
        ("class C: ...\n@activity('a')\ndef f(body: C): ...", 3, "has no JSON Schema"),
        ("@activity('a')\ndef f(body): yield", 2, "generator"),
        (
            "@activity('a')\ndef f(): ...\n@activity('a')\ndef g(): ...",
            4,
            "already defined at activities.py:2",
        ),
    ],
)
def test_activity_error_reports_source_location(tmp_path, code, line, expected_text):
    [finding] = verify(write_app(tmp_path, {"activities.py": f"from streamflow import activity\n{code}\n"}))
    assert (finding.location.file, finding.location.line) == ("activities.py", line)
    assert expected_text in f"{finding.message} {finding.hint}"


def test_every_public_name_resolves():
    assert all(getattr(streamflow, name).__name__ == name for name in streamflow.__all__)


def test_verify_imports_nothing_from_sticky_parent_directory(tmp_path):
    write_app(tmp_path, BROKEN, {"activities.py": "raise SystemExit"}).chmod(0o1777)
    assert [finding.severity for finding in verify(tmp_path / "flows/broken.wiring.yaml")] == ["warning"]
