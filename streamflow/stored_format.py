"""The version check that every reader of stored data applies."""

from __future__ import annotations

from streamflow.errors import CorruptLog


def check_format_version(subject: str, stored_format: int, supported_format: int) -> None:
    """Raise ``CorruptLog`` if ``stored_format`` is newer than ``supported_format``.

    ``subject`` names the stored data in the error message, for example ``"a journal entry"``.
    """
    if stored_format > supported_format:
        raise CorruptLog(
            f"{subject} has format {stored_format}, which needs a newer release of streamflow "
            f"(this release reads formats up to {supported_format})"
        )
