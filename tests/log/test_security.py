"""Tests the decoding of bearer token files."""

import pytest

from streamflow.errors import StreamflowError
from streamflow.log.kafka.security import build_client_config
from streamflow.settings import Kafka, Security


def read_token(path, content):
    path.write_bytes(content)
    config = build_client_config(Kafka(security=Security(mechanism="oauthbearer", token_file=str(path))))
    return config["oauth_cb"](None)[0]


def test_byte_order_mark_and_line_break_are_removed_from_token(tmp_path):
    assert read_token(tmp_path / "token", b"\xef\xbb\xbfabc123\r\n") == "abc123"


def test_token_file_with_invalid_utf8_is_rejected_without_showing_token(tmp_path):
    with pytest.raises(StreamflowError, match=r"token_file .* is not valid UTF-8 at byte 6") as raised:
        read_token(tmp_path / "token", b"abc123\xff")
    assert "abc123" not in str(raised.value)
