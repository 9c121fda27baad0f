"""Fixtures for the HarnessXML tests."""

import pytest

from tests.graph.helpers import FlowTester
from tests.harness.xml_builders import build_document


@pytest.fixture
def load_flow(tmp_path):
    def create_tester(*parts, files=None, **answers):
        return FlowTester(tmp_path, {"a.hxml": build_document(*parts), **(files or {})}, answers)

    return create_tester
