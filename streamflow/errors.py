"""Exceptions that a user can act on. Any other exception that reaches the user indicates a bug."""

from __future__ import annotations

from collections.abc import Iterable

from streamflow.findings import Finding


class StreamflowError(Exception):
    """Base class for failures of a command or API call. The message names the cause."""


class DefinitionError(StreamflowError):
    """The app's definition files have errors, which ``findings`` lists."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(
            "\n".join(f"{finding.location}: {finding.message} [{finding.code}]" for finding in self.findings)
        )


class LogUnavailable(StreamflowError):
    """The log did not respond, or the outcome of a commit is unknown. The shard recovers from its journal."""


class CorruptLog(StreamflowError):
    """Stored data cannot be decoded, or replaying it does not reproduce the recorded output digest."""
