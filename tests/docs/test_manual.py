"""Checks every command, example and link in the manual. pages.py describes the code block conventions."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import click
import pytest
import yaml
from jsonschema import Draft7Validator

from streamflow import schemas, starters, verify
from streamflow.cli import main
from streamflow.definitions import documents
from streamflow.findings import Findings
from tests.docs.pages import BROKER, CHECKOUT, FENCE, PAGES, SEPARATE_TAGS, parse_blocks, run_blocks

COPIED_DIRECTORIES = ("flows", "benchmarks", "devkit")
UNCHECKED_LANGUAGES = ("text", "mermaid", "promql", "toml", "dockerfile")
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def get_executed_blocks(page):
    return [block for block in parse_blocks(page.read_text()) if block.is_executed]


def needs_broker(page):
    return any(BROKER in block.text for block in get_executed_blocks(page))


def collect_errors(path, *ignored_codes):
    errors = (finding for finding in verify(path) if finding.severity == "error")
    return [
        f"{error.location}: {error.message}" for error in errors if error.code.lower() not in ignored_codes
    ]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.kafka] * needs_broker(page))
        for page in PAGES
        if get_executed_blocks(page)
    ],
)
def test_page_commands_succeed(page, tmp_path, request):
    for name in COPIED_DIRECTORIES:
        shutil.copytree(
            CHECKOUT / name, tmp_path / name, ignore=shutil.ignore_patterns(".*", "__pycache__", "target")
        )
    broker = request.getfixturevalue("kafka_cluster")().bootstrap if needs_broker(page) else BROKER

    code, output = run_blocks(get_executed_blocks(page), tmp_path, broker)

    assert code == 0, output[output.rfind("--- the block") :][-3000:]
    for block in get_executed_blocks(page):
        if block.file and block.language in ("yaml", "xml") and "tests/" not in block.file:
            for path in tmp_path.glob(f"**/{block.file}"):
                assert collect_errors(path) == []


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "false\ntrue"),
        ("sh", "false | cat"),
        ("sh", "! true\ntrue"),
        ("sh", "false &\nsleep 0.2"),
        ("python", "1 / 0"),
    ],
)
def test_failing_block_fails_the_script(language, text, tmp_path):
    assert run_blocks(parse_blocks("```sh\n! false\nsleep 9 &\n```\n"), tmp_path)[0] == 0
    assert run_blocks(parse_blocks(f"```{language}\n{text}\n```\n"), tmp_path)[0] == 1


def infer_file_name(block, content):
    if match := re.match(r"# *([\w./-]+\.ya?ml)\b", block.text):
        return match[1]
    keys_by_file_name = {
        "example.process.yaml": {"key", "nodes"},
        "example.wiring.yaml": {"hook", "steps"},
        "rule.wiring.yaml": {"event", "steps"},
        "flows/example.yml": {"tasks"},
        "rest.yaml": {"rest"},
        "tests/example.yaml": {"scenarios"},
    }
    if content.keys() & schemas.build_schema("settings")["properties"].keys() - {"name"}:
        return "streamflow.yaml"
    return next((name for name, keys in keys_by_file_name.items() if keys <= content.keys()), None)


def check_yaml_block(block, directory):
    """Saves a YAML block in ``directory``, beside the page's earlier definitions, and returns its errors."""
    content = documents.strip_locations(
        documents.load_document("example.yaml", block.text.encode(), findings := Findings())
    )
    if findings.errors:
        return [error.message for error in findings.errors]
    name = infer_file_name(block, content)
    if name is None:
        kind, content = "nodes", {"node": {"event_handlers": content}}
    elif not (kind := schemas.get_file_kind(name)):
        return []
    problems = [error.message for error in Draft7Validator(schemas.build_schema(kind)).iter_errors(content)]
    if name is None:
        return [
            f'{problem}; if it is not a whole file or a handler, write "yaml excerpt"' for problem in problems
        ]
    if kind not in ("nodes", "nodes-schema", "nodes-events", "nodes-entities", "nodes-policy"):
        directory = directory.with_name(f"line-{block.line}")
    if kind == "settings":
        starters.create_app(directory, "process")
    file = directory / Path(name).name
    directory.mkdir(exist_ok=True)
    file.write_text(block.text)
    if kind in ("settings", "nodes", "process", "wiring", "eventscript"):
        problems += collect_errors(file, "unknown_activity")
    return problems


@parametrize_pages
def test_example_definitions_are_valid(page, tmp_path):
    problems = []
    for block in parse_blocks(page.read_text()):
        block_problems = []
        if block.is_executed or SEPARATE_TAGS & set(block.tags):
            pass
        elif block.language in ("json", "jsonl"):
            [json.loads(text) for text in re.split(r"(?m)^(?=\{)", block.text) if text]
        elif "excerpt" in block.tags:
            parsers = {
                "yaml": lambda text: list(yaml.compose_all(text)),
                "xml": lambda text: ElementTree.fromstring(f"<a>{text}</a>"),
                "python": lambda text: compile(text, page.name, "exec"),
            }
            parsers[block.language](block.text)
        elif block.language == "yaml":
            block_problems = check_yaml_block(block, tmp_path / "app")
        elif block.language == "xml":
            (tmp_path / "example.hxml").write_text(block.text)
            block_problems = collect_errors(tmp_path / "example.hxml")
        elif block.language not in UNCHECKED_LANGUAGES:
            block_problems = [f'no check is defined for the block language "{block.language}"']
        elif re.search(r"(?m)^(\$ )?(streamflow|curl|python) ", block.text):
            block_problems = ["a command belongs in an sh block, where it is run"]
        problems += [f"{page.name}:{block.line}: {problem}" for problem in block_problems]
    assert problems == []


@parametrize_pages
def test_mentioned_commands_and_options_exist(page):
    context = click.Context(main)
    for mention in re.findall(r"`streamflow ([a-z][^`]*)`", FENCE.sub("", page.read_text())):
        command, arguments = main, mention.split()
        while (
            isinstance(command, click.Group)
            and arguments
            and arguments[0].isalpha()
            and arguments[0].islower()
        ):
            command = command.get_command(context, arguments.pop(0))
            assert command, mention
        option_names = {
            "--help",
            *(name for option in command.params for name in (*option.opts, *option.secondary_opts)),
        }
        assert set(re.findall(r"--[a-z-]+", mention)) <= option_names, mention


@parametrize_pages
def test_links_and_anchors_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", target.read_text()))
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }, f"{path}#{anchor}"
