"""Key checks, value conversion and error reporting in the shared field reader."""

import pytest

from streamflow.definitions.documents import DocumentError, load_document
from streamflow.definitions.fields import FieldReader, raise_document_error
from streamflow.findings import Findings, Location


class LenientReader(FieldReader):
    allows_single_item = True
    converts_scalars = True

    def get_anchor(self, key):
        return {"field": key}

    def get_unknown_key_severity(self, key, known):
        return None if key.startswith("_") else "warning"


def create_reader(text, reader_class=FieldReader):
    findings = Findings()
    document = load_document("f.yaml", text.encode(), findings)
    return reader_class(document, Location("f.yaml"), "the step", findings.add), findings


def summarize_findings(findings):
    return [(finding.severity, finding.code, str(finding.location)) for finding in findings]


def test_valid_fields_are_returned_with_their_locations():
    reader, findings = create_reader("name: a\ntags: [b, c]\nenabled: true\nmode: fast")
    assert reader.read_text("name") == ("a", Location("f.yaml", 1, 7))
    assert [(text.value, text.location.column) for text in reader.read_texts("tags")] == [("b", 8), ("c", 11)]
    assert reader.read_bool("enabled")
    assert reader.read_choice("mode", ("fast", "slow")) == "fast"
    assert list(findings) == []


def test_null_field_counts_as_missing():
    reader, findings = create_reader("name:")
    assert "name" not in reader
    assert reader.read_string("name", "default") == "default"
    assert reader.read_items("name") == []
    assert list(findings) == []
    assert not reader.require_keys("name", code="missing")
    assert [finding.code for finding in findings] == ["missing"]


def test_invalid_values_are_reported_and_replaced_by_defaults():
    reader, findings = create_reader("name: 1\ntags: b\nenabled: 'true'\nmode: fats")
    assert reader.read_text("name") is None
    assert reader.read_texts("tags") == []
    assert not reader.read_bool("enabled")
    assert reader.read_choice("mode", ("fast", "slow"), "slow") == "slow"
    assert [(finding.code, finding.location.line) for finding in findings] == [
        ("invalid_field", line) for line in (1, 2, 3, 4)
    ]


def test_unknown_key_is_reported_at_the_key_with_a_suggestion():
    reader, findings = create_reader("name: a\ntgas: []")
    reader.check_keys(("name", "tags"))
    assert summarize_findings(findings) == [("error", "unknown_field", "f.yaml:2:1")]
    assert findings.errors[0].hint == 'did you mean "tags"?'


def test_source_that_is_not_a_map_is_reported_and_read_as_empty():
    reader, findings = create_reader("[a]")
    assert reader.list_keys() == []
    assert [finding.message for finding in findings] == ["the step must be a map of fields, not a list"]


def test_subclass_overrides_conversion_severity_and_anchor():
    reader, findings = create_reader("name: true\ntags: 7\n_note: x\nother: x", LenientReader)
    assert reader.read_string("name") == "true"
    assert [text.value for text in reader.read_texts("tags")] == ["7"]
    reader.check_keys(("name", "tags"))
    assert summarize_findings(findings) == [("warning", "unknown_field", "f.yaml:4:1")]
    assert [finding.anchor for finding in findings] == [{"field": "other"}]


def test_raising_reporter_stops_at_the_first_violation():
    document = load_document("f.yaml", b"name: [a]", Findings())
    reader = FieldReader(document, Location("f.yaml"), "the step", raise_document_error)
    with pytest.raises(DocumentError, match="must be a string, not a list") as raised:
        reader.read_text("name")
    assert str(raised.value.location) == "f.yaml:1:7"
