"""Tests calling a Wiring binding through the HTTP API."""

import json

from tests.cli.processes import run_curl, start_server
from tests.graph.test_examples import FLOWS


def test_binding_is_called_over_http(tmp_path):
    trip = {"city": "Oslo", "nights": 1, "travellers": ["a"]}
    with start_server(tmp_path / "log", FLOWS / "trip", "--data-dir", tmp_path / "data") as server:
        url = f"{server.url}/v1/flows/trip.book?key=t-1"
        status, booked = run_curl(url, "-d", json.dumps(trip | {"card": "visa"}))
        assert (status, booked["total"]) == (200, 280)
        status, rejected = run_curl(url, "-d", json.dumps(trip | {"card": "declined"}))
        assert (status, rejected["step"]) == (402, "payment")
