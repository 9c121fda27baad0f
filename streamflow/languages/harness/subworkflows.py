"""Resolves each subworkflow reference to one of the app's files. Remote URIs are never fetched."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Mapping
from urllib.parse import unquote

from streamflow.definitions.sources import Sources
from streamflow.findings import Findings, Severity, suggest_name
from streamflow.languages.graph.order import TopologicalOrder, describe_cycle, find_cycle
from streamflow.languages.harness.document import Document, Node
from streamflow.languages.harness.markup import Element

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")
DIGEST_ALGORITHMS = ("sha256", "sha384", "sha512")


def is_remote(uri: str) -> bool:
    return bool(_SCHEME.match(uri)) and not uri.startswith("file:")


def resolve_app_path(uri: str, document: Document) -> str:
    relative = unquote(uri.removeprefix("file:")).replace("\\", "/")
    return posixpath.normpath(posixpath.join(posixpath.dirname(document.path), relative))


def get_digest_algorithm(digest: str) -> str:
    """Return the algorithm named by `digest`. An unknown algorithm returns sha256, so the comparison fails."""
    algorithm = digest.partition(":")[0].strip().lower()
    return algorithm if algorithm in DIGEST_ALGORITHMS else "sha256"


class Subworkflows:
    def __init__(
        self, documents: Mapping[str, Document | None], sources: Sources, findings: Findings
    ) -> None:
        self._documents = documents
        self._sources = sources
        self._findings = findings
        self.targets: dict[Node, Document | str] = {}
        """Each subworkflow node's target document, or the error message that the node raises at run time."""
        self._calls: dict[str, dict[str, Element]] = {path: {} for path in documents}
        for document in filter(None, documents.values()):
            for node in document.nodes.values():
                for link in node.element.find_all("subworkflow"):
                    self.targets[node] = self._resolve_target(document, link)
        while cycle := find_cycle(self._calls):
            message = f"the subworkflow references form a cycle: {describe_cycle(cycle[::-1])}"
            self._calls[cycle[1]].pop(cycle[0]).report_finding(findings, "HX-3002", message, attribute="href")
        self._cancellable: dict[str, bool] = {}
        for path in TopologicalOrder(self._calls).names:
            nodes = parsed_document.nodes.values() if (parsed_document := documents[path]) else ()
            self._cancellable[path] = all(self.can_interrupt(node) for node in nodes)

    def can_interrupt(self, node: Node) -> bool:
        """Return whether cancelling `node` at any point cannot leave an unrecorded or uncompensated effect."""
        if isinstance(target := self.targets.get(node), Document):
            return (
                node.is_idempotent
                and not node.get_outgoing_edges("compensation")
                and self._cancellable.get(target.path, False)
            )
        return not node.calls_activity or (node.is_idempotent and not node.get_outgoing_edges("compensation"))

    def _resolve_target(self, document: Document, link: Element) -> Document | str:
        href = link["href"].strip()
        path = resolve_app_path(href, document)
        if is_remote(href):
            name = unquote(re.split(r"[?#]", href)[0].rpartition("/")[2])
            candidates = [candidate for candidate in self._documents if posixpath.basename(candidate) == name]
            path = candidates[0] if len(candidates) == 1 else href
        if path not in self._documents:
            problem = f'"{href}" does not name exactly one of the app\'s .hxml files'
            hint = (
                suggest_name(path, self._documents) if not is_remote(href) else "copy the file into the app"
            )
            severity: Severity = "warning" if is_remote(href) else "error"
            link.report_finding(
                self._findings,
                "HX-4109",
                problem,
                hint,
                attribute="href",
                severity=severity,
                blocks_start=False,
            )
            return problem
        self._calls[document.path][path] = link
        if link["digest"]:
            algorithm = get_digest_algorithm(link["digest"])
            actual = f"{algorithm}:{hashlib.new(algorithm, self._sources.files[path]).hexdigest()}"
            if actual != link["digest"].strip().lower():
                problem = f"{path} does not have the declared digest"
                link.report_finding(
                    self._findings,
                    "HX-4109",
                    problem,
                    f"its digest is {actual}",
                    attribute="digest",
                    blocks_start=False,
                )
                return problem
        return self._documents[path] or f"{path} is not valid"
