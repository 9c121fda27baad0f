"""Graph layout, SVG and Mermaid rendering, and the `graph` command."""

import random
import re
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest

from streamflow import App, StreamflowError
from streamflow.diagrams import layout, mermaid, svg
from streamflow.diagrams.layout import Cell, Link, compute_layout
from streamflow.diagrams.overview import build_overview
from streamflow.program.model import Diagram
from tests.cli.processes import run_streamflow

FLOWS = Path(__file__).parents[2] / "flows"


def extract_texts(document):
    return [item.text for item in ElementTree.fromstring(document).findall(".//{*}text")]


def get_overview_edges(program):
    diagram = build_overview(program)
    names = {node.id: node.label for node in diagram.nodes}
    return {
        (names[edge.source].split()[0], edge.label, names[edge.target].split()[0]) for edge in diagram.edges
    }


@pytest.mark.parametrize(
    ("app", "labels"),
    [
        ("orders", {"awaiting_payment", "payment.deadline_passed"}),
        ("quotes", {"try.again", "each of model.lines"}),
        ("charging", {"hold_supply", "on the edge"}),
        ("invoices", {"Review the invoice", "otherwise"}),
        ("trip", {"hotels.Release", "undo"}),
    ],
)
def test_all_labels_and_edges_are_rendered_for_each_language(app, labels):
    diagrams = App.load(FLOWS / app).version.program.diagrams
    image = svg.render_document(diagrams)
    chart = mermaid.render_flowchart(diagrams)

    assert labels <= set(extract_texts(image))
    assert all(label in chart for label in labels)
    edges = sum(len(item.edges) for item in diagrams)
    assert image.count('class="edge ') == len(re.findall(r" (-->|-\.->)", chart)) == edges


def test_the_overview_has_events_and_calls_between_flows():
    assert ("trip.book", "trip.book.failed", "alert") in get_overview_edges(
        App.load(FLOWS / "trip").version.program
    )
    assert ("quote", "calls", "price-line") in get_overview_edges(App.load(FLOWS / "quotes").version.program)


def test_a_guard_that_lists_states_is_drawn_from_each():
    [diagram] = App.load(FLOWS / "orders").version.program.diagrams
    sources = {edge.source for edge in diagram.edges if edge.label == "order.cancel_requested"}
    assert sources == {"awaiting_payment", "paid"}


def test_label_markup_is_escaped():
    label = '"] --> x <b>&`#1;\x1b'
    diagram = Diagram(label, "", (Diagram.Node("end", "task", label),), (Diagram.Edge("end", "end", label),))

    assert extract_texts(svg.render_document([diagram])) == [label.replace("\x1b", "\ufffd")] * 3
    quoted = re.findall(r'"(.*)"', mermaid.render_flowchart([diagram]))
    assert len(quoted) == 2 and not set('"]<>&`\x1b') & set("".join(quoted))


@pytest.mark.parametrize("seed", range(40))
def test_cells_do_not_overlap_and_links_end_at_their_boxes(seed):
    rng = random.Random(seed)
    boxes = [Cell(rng.randint(16, 200), rng.randint(16, 70)) for _ in range(rng.randint(2, 25))]
    links = [
        Link(*rng.sample(boxes, 2), Cell(rng.randint(0, 120), 16), rng.choice(["next", "error"]))
        for _ in range(rng.randint(0, 40))
    ]
    width, height = compute_layout(boxes, links)

    cells = boxes + [link.label for link in links]
    for one, other in combinations(cells, 2):
        apart = abs(one.x - other.x) >= (one.width + other.width) / 2
        assert apart or abs(one.y - other.y) >= (one.height + other.height) / 2
    assert all(
        -0.01 <= item.x - item.width / 2 <= width - item.width + 0.01 and 0 < item.y < height
        for item in cells
    )
    for link in links:
        assert link.points == sorted(link.points, key=lambda point: point[1])
        assert link.points[0][1] == pytest.approx(link.upper.y + link.upper.height / 2)
        if link.is_merged:
            assert any(
                link.points[-1] in item.points
                for item in links
                if item is not link and item.lower is link.lower
            )
        else:
            assert link.points[-1][1] == pytest.approx(link.lower.y - link.lower.height / 2)


def build_chain(length, extra):
    nodes = tuple(Diagram.Node(str(n), "task", f"step {n}") for n in range(length))
    pairs = [(n, n + 1) for n in range(length - 1)] + extra
    return Diagram("long", "", nodes, tuple(Diagram.Edge(str(one), str(other)) for one, other in pairs))


def test_many_links_to_one_box_share_a_path():
    image = svg.render_document([build_chain(1000, [(n, 999) for n in range(998)])])
    assert len(image) < 1000 * 1500


def test_graph_exceeding_max_cells_is_rejected(monkeypatch):
    monkeypatch.setattr(layout, "MAX_CELLS", 1000)
    with pytest.raises(StreamflowError, match="too large to draw"):
        svg.render_document([build_chain(100, [(0, n) for n in range(2, 100)])])


def test_graph_command_writes_svg_and_rejects_invalid_arguments(tmp_path):
    assert (
        run_streamflow("graph", FLOWS / "trip", "alert", "--events", "-o", tmp_path / "é a.SVG").returncode
        == 0
    )
    labels = extract_texts((tmp_path / "é a.SVG").read_bytes())
    assert {"events", "mail.Send"} <= set(labels) and "hotels.Hold" not in labels

    failed = run_streamflow("graph", FLOWS / "trip", "trip.bok")
    assert failed.returncode == 2 and 'did you mean "trip.book"?' in failed.stderr
    assert (
        "must end in .svg or .mmd" in run_streamflow("graph", FLOWS / "trip", "-o", tmp_path / "a.png").stderr
    )
