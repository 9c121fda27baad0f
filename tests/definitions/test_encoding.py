"""Strict UTF-8 decoding."""

import codecs

import pytest

from streamflow.encoding import decode_utf8


@pytest.mark.parametrize("prefix", [b"", codecs.BOM_UTF8])
def test_leading_byte_order_mark_is_dropped(prefix):
    assert decode_utf8(prefix + "café\ufeff".encode()) == "café\ufeff"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_other_encodings_are_rejected(encoding):
    with pytest.raises(UnicodeDecodeError):
        decode_utf8("café".encode(encoding))
