"""Binds a node to its app: the node's activity, resources, artifacts and security settings."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from streamflow.activities import make_secret_placeholder
from streamflow.definitions import documents
from streamflow.definitions.fields import FieldReader
from streamflow.findings import Findings, suggest_name
from streamflow.languages.base import CompilationUnit
from streamflow.languages.harness.document import Document, Node, describe_declaration
from streamflow.languages.harness.markup import Element
from streamflow.languages.harness.subworkflows import get_digest_algorithm, is_remote, resolve_app_path


class HarnessOptions(msgspec.Struct):
    """The `harness` section of streamflow.yaml."""

    principals: dict[str, list[str] | None] | None = None
    """Each principal's permissions, as "action resource". A null list grants every permission."""
    isolation: list[str] = []


class Rejection(NamedTuple):
    """The error of a node that cannot run. `message` reaches the outputs, so rewording it breaks replay."""

    code: str
    message: str


@dataclass(frozen=True, slots=True)
class NodeBinding:
    """The activity that a node calls, and the context that the activity receives."""

    activity: str | None
    context: dict[str, Any]
    model: dict[str, Any] | None
    rejection: Rejection | None
    """The error that the node raises instead of running, if the app cannot satisfy its declarations."""


class Deployment:
    """Checks nodes against the app's activities, its files and the `harness` section of streamflow.yaml."""

    def __init__(self, unit: CompilationUnit, findings: Findings) -> None:
        self._activities = unit.activities
        self._sources = unit.sources
        self._findings = findings
        section = unit.config.get("harness") or {}
        location = unit.config.get_location("harness")
        if isinstance(section, documents.Map):
            fields = FieldReader(section, location, "harness", findings.add)
            fields.check_keys(HarnessOptions.__struct_fields__, "INVALID_OPTION")
        try:
            self._config = msgspec.convert(documents.strip_locations(section), HarnessOptions)
        except msgspec.ValidationError as error:
            findings.error("INVALID_OPTION", location, f"harness: {error}")
            self._config = HarnessOptions()

    def bind_node(self, document: Document, node: Node) -> NodeBinding:
        references = node.element.find_all("resourceRef")
        resources = {
            reference["ref"]: _describe_resource(document.resources[reference["ref"]], reference)
            for reference in references
        }
        artifacts = {
            reference["ref"]: describe_declaration(document.artifacts[reference["ref"]])
            | {"direction": reference["direction"]}
            for reference in node.element.find_all("artifactRef")
        }
        security = document.get_security_settings(node)
        context = {
            "config": node.config,
            "resources": resources,
            "artifacts": artifacts,
            "security": security,
        }
        model = _describe_model(document, references) if node.type == "inference" else None
        activity = self._resolve_activity(node, model) if node.calls_activity else None
        rejection = self._check_artifact_digests(document, node) or (
            self._check_security(security, activity) if activity else None
        )
        if rejection:
            node.element.report_finding(
                self._findings,
                rejection.code,
                f'the node "{node.id}" will fail: {rejection.message}',
                severity="warning",
            )
        return NodeBinding(activity, context if any(context.values()) else {}, model, rejection)

    def _resolve_activity(self, node: Node, model: dict[str, Any] | None) -> str:
        names: list[str] = [node.element["impl"]]
        if model and not node.element["impl"]:
            names = [name for name in (model["resource"], model.get("provider")) if name]
        if activity := next((name for name in names if name in self._activities), None):
            return activity
        message = f'the node "{node.id}" will fail: no activity is named {" or ".join(names)}'
        hint = suggest_name(names[0], self._activities) or "declare it with @activity in activities.py"
        node.element.report_finding(
            self._findings, "UNKNOWN_ACTIVITY", message, hint, attribute="impl", severity="warning"
        )
        return names[0]

    def _check_security(self, security: dict[str, Any], activity: str) -> Rejection | None:
        descriptor = self._activities.get(activity)
        isolation = security.get("isolation", "none")
        is_out_of_process = isolation == "process" and descriptor and descriptor.remote
        if isolation != "none" and isolation not in self._config.isolation and not is_out_of_process:
            return Rejection(
                "HX-4201", f'the isolation "{isolation}" is not among harness.isolation in streamflow.yaml'
            )
        principals = self._config.principals
        principal = security.get("principal")
        if principals is None or principal is None:
            return None
        if principal not in principals:
            return Rejection(
                "HX-4201",
                f'the principal "{principal}" is not among harness.principals in streamflow.yaml',
            )
        granted = principals[principal]
        for permission in security.get("permissions", ()):
            requested = f"{permission['action']} {permission['resource']}"
            if granted is not None and requested not in granted:
                return Rejection("HX-4202", f'the principal "{principal}" may not {requested}')
        return None

    def _check_artifact_digests(self, document: Document, node: Node) -> Rejection | None:
        for artifact in (document.artifacts[name] for name in node.artifacts_read):
            uri = artifact["uri"]
            declared = artifact["digest"]
            if not uri or not declared or is_remote(uri):
                continue
            path = resolve_app_path(uri, document)
            if not path.startswith(("/", "../")):
                actual = self._pin_digest(path, get_digest_algorithm(declared))
                if actual != declared.strip().lower():
                    problem = f"has the digest {actual}, not the declared one" if actual else "is missing"
                    return Rejection("HX-4105", f'the artifact "{artifact["id"]}", {path}, {problem}')
        return None

    def _pin_digest(self, path: str, algorithm: str) -> str | None:
        """Return the file's digest, pinned to the version. The file may be large, so it is not journaled."""

        def compute_digest() -> str | None:
            if not self._sources.directory or not (self._sources.directory / path).is_file():
                return None
            with (self._sources.directory / path).open("rb") as file:
                return f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"

        return self._sources.pin_value(f"harness {algorithm} {path}", compute_digest)


def _describe_resource(resource: Element, reference: Element) -> dict[str, Any]:
    description = describe_declaration(resource) | {"role": reference["role"]}
    for credential in resource.find_all("credential"):
        description["credential"] = make_secret_placeholder(credential["ref"])
    return description


def _describe_model(document: Document, references: list[Element]) -> dict[str, Any]:
    """Return the identity of the model resource with the role "model", or else of the first model resource."""
    ranked = (
        document.resources[reference["ref"]]
        for reference in sorted(references, key=lambda reference: reference["role"] != "model")
    )
    declared = describe_declaration(next(resource for resource in ranked if resource["type"] == "model"))
    identity: dict[str, Any] = {
        name: declared[name] for name in ("provider", "model", "version", "uri") if name in declared
    }
    return {"resource": declared["id"], **identity}
