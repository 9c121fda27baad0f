"""Renders diagrams as SVG. Styles are presentation attributes, which need no style sheet and can be overridden."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from xml.etree.ElementTree import Element, SubElement, tostring

from streamflow.diagrams import labels
from streamflow.diagrams.layout import Cell, Link, Point, compute_layout
from streamflow.program.model import Diagram

_MARGIN = 26
_HEADING = 34
_LINE_HEIGHT = 16
_ARROW = 7
_NAME_FONT_SIZE = 13
_DETAIL_FONT_SIZE = 11
_TEXT_COLOUR = "#1b2333"
_MUTED_COLOUR = "#5d687c"
_BACKGROUND_COLOUR = "#ffffff"
_NODE_COLOURS = {
    "start": ("#e7f6ee", "#2f9563"),
    "end": ("#eef0f4", "#5d687c"),
    "state": ("#eaf0ff", "#4468dd"),
    "decision": ("#fff5dc", "#c08a12"),
    "wait": ("#f3ecff", "#8457d6"),
    "events": ("#f7f8fa", "#c3c9d6"),
}
_TASK_COLOURS = ("#f6f8ff", "#7f93cf")
_EDGE_COLOURS = {"next": "#7c879b", "error": "#d1495b", "timeout": "#c08a12", "undo": "#8457d6"}


def render_document(diagrams: Sequence[Diagram]) -> str:
    """Returns one SVG document with ``diagrams`` stacked vertically, each under a heading with its id."""
    drawings = [render_diagram(diagram) for diagram in diagrams]
    width = max(
        max(float(drawing.attrib["width"]), labels.estimate_width(diagram.id, 16) + 2 * _MARGIN)
        for diagram, drawing in zip(diagrams, drawings, strict=True)
    )
    page = _create_canvas(width, sum(float(element.attrib["height"]) + _HEADING for element in drawings))
    page.set("xmlns", "http://www.w3.org/2000/svg")
    _add_element(page, "rect", width="100%", height="100%", fill=_BACKGROUND_COLOUR)
    top = 0.0
    for diagram, drawing in zip(diagrams, drawings, strict=True):
        heading = _add_element(
            page, "text", x=_MARGIN, y=top + _HEADING - 4, font_size=16, font_weight=600, fill=_TEXT_COLOUR
        )
        heading.text = labels.sanitize_text(diagram.id)
        drawing.set("y", _format_number(top + _HEADING))
        page.append(drawing)
        top += float(drawing.attrib["height"]) + _HEADING
    return tostring(page, encoding="unicode") + "\n"


def render_diagram(diagram: Diagram) -> Element:
    """Returns the ``svg`` element of ``diagram``. A node's ``data-node`` is its index in ``diagram.nodes``."""
    loops: dict[str, list[str]] = defaultdict(list)
    for edge in diagram.edges:
        if edge.source == edge.target:
            loops[edge.source].append(edge.label)
    sizes = {node.id: _measure_node(node) for node in diagram.nodes}
    boxes = {}
    for name, (width, height) in sizes.items():
        loop_label = _measure_label("\n".join(loops[name])) if name in loops else Cell(-30, 0)
        boxes[name] = Cell(width + 2 * (loop_label.width + 30), max(height, loop_label.height))
    edges = [
        edge
        for edge in diagram.edges
        if edge.source != edge.target and {edge.source, edge.target} <= boxes.keys()
    ]
    links = [
        Link(boxes[edge.source], boxes[edge.target], _measure_label(edge.label), edge.kind) for edge in edges
    ]
    width, height = compute_layout(list(boxes.values()), links)

    drawing = _create_canvas(width + 2 * _MARGIN, height + 2 * _MARGIN)
    drawing.set("aria-label", labels.sanitize_text(diagram.id))
    root_group = _add_element(drawing, "g", transform=f"translate({_MARGIN} {_MARGIN})", text_anchor="middle")
    for link in links:
        _draw_link(root_group, link)
    for edge, link in zip(edges, links, strict=True):
        _draw_label(root_group, edge.label, edge.kind, link.label)
    for position, node in enumerate(diagram.nodes):
        box = boxes[node.id]
        group = _add_element(root_group, "g", class_=f"node {node.kind}", data_node=position)
        group.set("transform", f"translate({_format_number(box.x)} {_format_number(box.y)})")
        _draw_node(group, node, *sizes[node.id])
        if node.id in loops:
            _draw_self_loop(group, "\n".join(loops[node.id]), sizes[node.id][0] / 2)
    return drawing


def _create_canvas(width: float, height: float) -> Element:
    size = {"width": _format_number(width), "height": _format_number(height)}
    font = "system-ui, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif"
    return Element(
        "svg", size | {"viewBox": "0 0 {width} {height}".format(**size), "font-family": font, "role": "img"}
    )


def _add_element(parent: Element, tag: str, **attributes: str | float) -> Element:
    formatted = {
        name.rstrip("_").replace("_", "-"): value if isinstance(value, str) else _format_number(value)
        for name, value in attributes.items()
    }
    return SubElement(parent, tag, formatted)


def _format_number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def _get_sized_lines(node: Diagram.Node) -> list[tuple[str, int]]:
    lines = labels.split_node_label(node)
    return [
        (line, _DETAIL_FONT_SIZE if index or node.kind == "events" else _NAME_FONT_SIZE)
        for index, line in enumerate(lines)
    ]


def _measure_node(node: Diagram.Node) -> Point:
    if not (lines := _get_sized_lines(node)):
        return 16, 16
    return max(84, max(labels.estimate_width(*line) for line in lines) + 34), 20 + _LINE_HEIGHT * len(lines)


def _measure_label(label: str) -> Cell:
    lines = labels.split_label(label)
    return Cell(
        max((labels.estimate_width(line, _DETAIL_FONT_SIZE) + 4 for line in lines), default=0),
        _LINE_HEIGHT * len(lines),
    )


def _draw_node(group: Element, node: Diagram.Node, width: float, height: float) -> None:
    fill, stroke = _NODE_COLOURS.get(node.kind, _TASK_COLOURS)
    x = width / 2
    y = height / 2
    lines = _get_sized_lines(node)
    _add_element(group, "title").text = labels.sanitize_text(node.label or node.kind)
    if node.kind in ("decision", "fork"):
        corners = [(12 - x, -y), (x - 12, -y), (x, 0), (x - 12, y), (12 - x, y), (-x, 0)]
        if node.kind == "fork":
            corners = [(10 - x, -y), (x - 10, -y), (x, y), (-x, y)]
        shape = _add_element(group, "polygon", points=_format_points(corners))
    else:
        radius = min(y, 18) if node.kind in ("start", "end") else 8
        shape = _add_element(group, "rect", x=-x, y=-y, width=width, height=height, rx=radius)
    shape.attrib |= {
        "class": "shape",
        "fill": fill if lines else stroke,
        "stroke": stroke,
        "stroke-width": "1.4",
    }
    if node.kind in ("subflow", "loop"):
        bars = "".join(
            f"M{_format_number(bar_x)} {_format_number(-y)}v{_format_number(height)}"
            for bar_x in (7 - x, x - 7)
        )
        dashes = "3 3" if node.kind == "loop" else "none"
        _add_element(group, "path", d=bars, stroke=stroke, stroke_dasharray=dashes)
    for index, (line, size) in enumerate(lines):
        style = ("name", _TEXT_COLOUR, 600) if size == _NAME_FONT_SIZE else ("detail", _MUTED_COLOUR, 400)
        element = _add_element(group, "text", y=22 - y + _LINE_HEIGHT * index, font_size=size)
        element.attrib |= {"class": style[0], "fill": style[1], "font-weight": str(style[2])}
        element.text = line
    group.attrib |= {"data-right": _format_number(x), "data-top": _format_number(-y)}


def _draw_link(parent: Element, link: Link) -> None:
    points = list(link.points)
    heads = []
    if link.upward or not link.is_merged:
        end, inward = (0, _ARROW) if link.upward else (-1, -_ARROW)
        x, y = points[end]
        points[end] = (x, y + inward)
        heads.append([(x, y), (x - 4, y + inward), (x + 4, y + inward)])
    path = f"M{_format_points(points[:1])}"
    slopes = [0, *map(_compute_slope, points, points[1:], points[2:]), 0]
    for ((x0, y0), (x1, y1)), (leaving, arriving) in zip(pairwise(points), pairwise(slopes), strict=True):
        half_height = (y1 - y0) / 2
        curve = [
            (x0 + leaving * half_height, y0 + half_height),
            (x1 - arriving * half_height, y1 - half_height),
            (x1, y1),
        ]
        path += f"C{_format_points(curve)}"
    _draw_path(parent, path, link.kind, heads)


def _compute_slope(before: Point, point: Point, after: Point) -> float:
    """Returns dx/dy at ``point``: the harmonic mean of the adjacent slopes, or 0 at a turn, to avoid overshoot."""
    incoming, outgoing = (
        (end[0] - start[0]) / max(end[1] - start[1], 1) for start, end in ((before, point), (point, after))
    )
    return 2 * incoming * outgoing / (incoming + outgoing) if incoming * outgoing > 0 else 0


def _draw_self_loop(group: Element, label: str, right: float) -> None:
    path = f"M{_format_number(right)} -8c28 -8 28 16 {_ARROW} 16"
    _draw_path(group, path, "next", [[(right, 8), (right + _ARROW, 4), (right + _ARROW, 12)]])
    cell = _measure_label(label)
    cell.x = right + 28 + cell.width / 2
    _draw_label(group, label, "next", cell)


def _draw_path(parent: Element, path: str, kind: str, heads: list[list[Point]]) -> None:
    colour = _EDGE_COLOURS[kind]
    dashes = "none" if kind == "next" else "5 4"
    group = _add_element(parent, "g", class_=f"edge {kind}")
    _add_element(group, "path", d=path, fill="none", stroke=colour, stroke_width=1.4, stroke_dasharray=dashes)
    for head in heads:
        _add_element(group, "polygon", points=_format_points(head), fill=colour)


def _draw_label(parent: Element, label: str, kind: str, cell: Cell) -> None:
    if not cell.height:
        return
    group = _add_element(parent, "g", class_=f"label {kind}")
    top = cell.y - cell.height / 2
    _add_element(group, "title").text = labels.sanitize_text(label)
    _add_element(
        group,
        "rect",
        x=cell.x - cell.width / 2,
        y=top,
        width=cell.width,
        height=cell.height,
        rx=4,
        fill=_BACKGROUND_COLOUR,
    )
    colour = _MUTED_COLOUR if kind == "next" else _EDGE_COLOURS[kind]
    for index, line in enumerate(labels.split_label(label)):
        _add_element(
            group,
            "text",
            x=cell.x,
            y=top + 12 + _LINE_HEIGHT * index,
            font_size=_DETAIL_FONT_SIZE,
            fill=colour,
        ).text = line


def _format_points(points: Sequence[Point]) -> str:
    return " ".join(f"{_format_number(x)},{_format_number(y)}" for x, y in points)
