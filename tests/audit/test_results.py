"""Tests that the declared result types describe what the audit queries return."""

import msgspec

from streamflow._core.shard.view_types import EntityView, KeyState, RunView
from streamflow.audit.results import HistoryEntry, KeyDifferences
from tests.audit.support import apply_events, make_event


def test_query_results_match_their_typed_dicts(embedded):
    app = embedded.load_app()
    event_types = (
        "order.placed",
        "sale",
        "quote",
        "booking",
        "review",
        "parcel",
        "order.split",
        "order.paid",
    )
    apply_events(app, *(make_event(name, "k", {"n": 35, "total": 1}) for name in event_types), advance="1s")
    changed_app = embedded.load_app(
        embedded.copy_app_with_edits(("nodes.yaml", "order.accepted", "order.taken"))
    )
    results_by_type = {
        KeyState: [app.state("k")],
        EntityView: list(app.entities()),
        RunView: list(app.runs()),
        HistoryEntry: list(app.history("k")),
        KeyDifferences: list(app.replay_with(changed_app)),
    }
    for result_type, results in results_by_type.items():
        # The conversion rejects a missing key or a wrong type, and drops an undeclared key.
        assert results and msgspec.convert(results, list[result_type]) == results
