"""JSON Schemas of the YAML files, for completion in editors. ``verify`` is the authoritative validation."""

from __future__ import annotations

import json
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path, PurePosixPath

from streamflow.languages.base import LANGUAGES
from streamflow.schemas.builders import Schema

SCHEMA_DIRECTORY = ".schemas"
# A file has the first kind whose patterns match its path.
FILE_PATTERNS = {
    "scenarios": ("tests/*.yaml", "tests/*.yml"),
    "settings": ("streamflow.yaml", "streamflow.yml"),
    "process": LANGUAGES["process"],
    "wiring": LANGUAGES["wiring"],
    **{
        f"nodes-{name}": (f"{name}.yaml",)
        for name in ("schema", "events", "entities", "types", "policy", "package")
    },
    "nodes": ("nodes.yaml",),
    "eventscript-flows": ("flows.yaml",),
    "eventscript-rest": ("rest.yaml",),
    "eventscript": ("flows/*.yml", "flows/*.yaml"),
}


def build_schema(kind: str) -> Schema:
    module, _, member = kind.partition("-")
    body: Schema = getattr(import_module(f"{__name__}.{module}"), (member or "main").upper())
    # Draft 7 is the newest version that all common editors support completely.
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"streamflow: {FILE_PATTERNS[kind][0]}",
        **body,
    }


def get_file_kind(path: str) -> str | None:
    return next(
        (kind for kind, files in FILE_PATTERNS.items() if any(map(PurePosixPath(path).match, files))), None
    )


def get_schema_path(kind: str) -> str:
    """Returns the path of the schema file of ``kind``, relative to the app directory."""
    return f"{SCHEMA_DIRECTORY}/{kind}.json"


def write_schemas(app: Path, kinds: Iterable[str]) -> None:
    (app / SCHEMA_DIRECTORY).mkdir(exist_ok=True)
    for kind in kinds:
        (app / get_schema_path(kind)).write_text(
            json.dumps(build_schema(kind), separators=(",", ":")) + "\n", encoding="utf-8"
        )
