"""Strict UTF-8 decoding for files, input lines and request bodies."""

from __future__ import annotations


def decode_utf8(content: bytes) -> str:
    """Decodes ``content`` and drops a leading byte order mark, which Windows editors write.

    Raises ``UnicodeDecodeError``, a ``ValueError``, for invalid UTF-8. The error's ``start`` is an index into
    its ``object``, which excludes the byte order mark.
    """
    return content.decode("utf-8-sig")
