"""Construction of editor schema properties from a reader's key table."""

import pytest

from streamflow.schemas.builders import ANY, TEXT, assign_schemas


def test_key_without_a_schema_accepts_any_value():
    assert assign_schemas(("id", "data"), {"id": TEXT}) == {"id": TEXT, "data": ANY}


def test_schema_for_a_key_that_the_reader_lacks_is_rejected():
    with pytest.raises(ValueError, match="'name'"):
        assign_schemas(("id",), {"name": TEXT})
