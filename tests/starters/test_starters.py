"""Tests of the starter apps and the editor schemas."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

from streamflow import App, schemas, starters, verify
from streamflow.definitions import documents
from streamflow.findings import Findings
from streamflow.languages.base import LANGUAGES
from streamflow.testing.running import run_scenarios
from tests.cli.processes import run_streamflow

REPOSITORY_ROOT = Path(__file__).parents[2]
NODES_FILES = ("nodes", "schema", "events", "entities", "types", "policy", "package")


def load_document(file):
    return documents.strip_locations(documents.load_document(file.name, file.read_bytes(), Findings()))


def find_schema_violations(files):
    violations = []
    for file in files:
        schema = Draft7Validator(schemas.build_schema(schemas.get_file_kind(file.as_posix())))
        if error := best_match(schema.iter_errors(load_document(file))):
            violations.append(f"{file}: {error.json_path}: {error.message[:200]}")
    return violations


@pytest.mark.parametrize("language", LANGUAGES)
def test_starter_verifies_and_references_its_schemas(language, tmp_path):
    app = tmp_path / "Café 2026"
    files = starters.create_app(app, language)

    assert verify(app) == []
    reports = list(run_scenarios(App.load(app)))
    assert reports and not any(report.failures for report in reports)
    for file in (app / name for name in files if name.endswith((".yaml", ".yml"))):
        schema_path = re.match(r"# yaml-language-server: \$schema=(.+)", file.read_text())[1]
        Draft7Validator(json.loads((file.parent / schema_path).read_text())).validate(load_document(file))


def test_init_does_not_overwrite_files(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    (tmp_path / "events.jsonl").write_text("mine")
    rejected = run_streamflow("init", cwd=tmp_path)
    assert rejected.returncode == 2 and "already contains events.jsonl" in rejected.stderr
    assert sorted(item.name for item in tmp_path.iterdir()) == [".gitignore", "events.jsonl"]

    (tmp_path / "events.jsonl").unlink()
    assert run_streamflow("init", cwd=tmp_path).returncode == 0
    assert (tmp_path / ".gitignore").read_text() == "mine"


@pytest.mark.parametrize("kind", schemas.FILE_PATTERNS)
def test_schema_is_valid_draft7(kind):
    Draft7Validator.check_schema(json.loads(json.dumps(schemas.build_schema(kind))))


def test_example_apps_match_their_schemas():
    files = [item for item in (REPOSITORY_ROOT / "flows").rglob("*.y*ml")]
    assert len(files) > 15
    assert not (violations := find_schema_violations(files)), "\n".join(violations)


def test_schema_command_prints_and_writes_schemas(tmp_path):
    assert json.loads(run_streamflow("schema", "wiring").stdout) == schemas.build_schema("wiring")
    assert run_streamflow("schema", "--write", tmp_path).returncode == 0
    assert {item.stem for item in (tmp_path / ".schemas").iterdir()} == set(schemas.FILE_PATTERNS)


def test_schemas_accept_public_examples_that_verify_accepts(corpora):
    packages = [item.parent for item in corpora.glob("nodes/*/*/package.yaml")]
    valid_apps = [app for app in packages if not any(item.severity == "error" for item in verify(app))]
    files = [file for app in valid_apps for file in app.rglob("*.yaml") if file.stem in NODES_FILES]
    files += corpora.glob("eventscript/flows/*.yml")
    assert len(valid_apps) > 50
    assert not (violations := find_schema_violations(files)), "\n".join(violations)
