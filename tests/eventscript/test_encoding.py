"""Tests that `file()` and `classpath()` decode text strictly."""

import pytest

from streamflow import verify
from streamflow.compiler.version import restore_version
from streamflow.errors import DefinitionError
from streamflow.expressions.tree import Literal
from streamflow.program.ops import End
from tests.eventscript.apps import make_mapping_flow, run_to_failure, run_to_result

LATIN_1_TEXT = "café".encode("latin-1")
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@pytest.mark.parametrize("mode", ["text", "json"])
@pytest.mark.parametrize(("prefix", "offset"), [(b"", 3), (BYTE_ORDER_MARK, 6)])
def test_constant_resource_with_invalid_utf8_blocks_startup(load_app, tmp_path, mode, prefix, offset):
    with pytest.raises(DefinitionError):
        load_app(
            make_mapping_flow(f"classpath({mode}:/note.txt) -> v"), files={"note.txt": prefix + LATIN_1_TEXT}
        )
    (finding,) = verify(tmp_path)
    assert (finding.severity, finding.code, finding.location.file) == (
        "error",
        "invalid_encoding",
        "flows/0.yml",
    )
    assert finding.message == f"/note.txt is not valid UTF-8: invalid byte 0xe9 at offset {offset}"


def test_binary_mode_accepts_invalid_utf8(load_app):
    flow = make_mapping_flow("classpath(binary:/note.txt) -> model.bytes", "f:length(model.bytes) -> length")
    app = load_app(flow, files={"note.txt": LATIN_1_TEXT})
    assert not app.findings
    assert run_to_result(app) == {"length": 4}


def test_byte_order_mark_is_removed_from_text(load_app):
    content = BYTE_ORDER_MARK + "café".encode()
    flow = make_mapping_flow("classpath(text:/note.txt) -> resource", "file(text:/note.txt) -> file")
    app = load_app(flow, files={"note.txt": content, ".streamflow/files/note.txt": content})
    assert run_to_result(app) == {"resource": "café", "file": "café"}


@pytest.mark.parametrize("source", ["file", "classpath"])
def test_run_time_read_of_invalid_utf8_fails_the_run(load_app, source):
    flow = make_mapping_flow("input.body.name -> model.name", f"{source}(text:/texts/{{model.name}}) -> v")
    app = load_app(flow, files={"texts/a": LATIN_1_TEXT, ".streamflow/files/texts/a": LATIN_1_TEXT})
    error = run_to_failure(app, {"name": "a"})
    assert error["code"] == "422"
    assert error["message"].startswith("/texts/a is not valid UTF-8: invalid byte 0xe9 at offset 3")


def test_stored_version_with_invalid_utf8_compiles_with_replacement_characters(load_app):
    flow = make_mapping_flow(output=["classpath(text:/note.txt) -> output.body"])
    packed = load_app(flow, files={"note.txt": "cafe"}).version.packed
    # Release 0.1.0 stored the file without validating it.
    (restored_flow,) = restore_version(packed.replace(b"cafe", LATIN_1_TEXT)).program.flows
    assert End(Literal("caf\ufffd")) in restored_flow.ops
