"""Layered graph layout: assigns boxes to rows so that links point downwards with few crossings.

Boxes occupy the even rows. Each link has a label cell in the odd row below its upper box. Below that, links of
one kind to one box share their dummy cells, so that many error edges cost about as much as one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from random import Random

from streamflow.errors import StreamflowError

MAX_CELLS = 100_000
"""The maximum number of boxes and dummy cells in one connected component."""
_GAP_X = 24.0
_GAP_Y = 20.0
_MAX_SEPARATE_LINKS = 3
"""Links of one kind to one box are merged if there are more than this many."""
_SNAP_DISTANCE = 18
"""A horizontal offset from the cell above that is smaller than this is removed."""
_MAX_SHELF_WIDTH = 800
"""Connected components are laid out side by side up to this total width."""
_MAX_SWEEPS = 120
_SWEEP_BUDGET = 40_000
"""The limit on cell count times sweep count, which gives a large graph fewer sweeps."""

Point = tuple[float, float]


@dataclass(eq=False, slots=True)
class Cell:
    width: float
    height: float
    row: int = 0
    x: float = 0
    y: float = 0
    """``x`` and ``y`` are the coordinates of the centre."""
    is_box: bool = True
    above: list[Cell] = field(default_factory=list)
    below: list[Cell] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Link:
    source: Cell
    target: Cell
    label: Cell
    kind: str
    upward: bool = False
    points: list[Point] = field(default_factory=list)
    """The polyline from top to bottom. For a merged link, it ends on the link that it merges into."""
    is_merged: bool = False

    @property
    def upper(self) -> Cell:
        return self.target if self.upward else self.source

    @property
    def lower(self) -> Cell:
        return self.source if self.upward else self.target


def compute_layout(boxes: Sequence[Cell], links: Sequence[Link]) -> Point:
    """Sets the coordinates of ``boxes`` and ``links``, and returns the total size. Self-loops are not supported."""
    left = top = right = bottom = 0.0
    for component_boxes, component_links in _find_components(boxes, links):
        width, height = _lay_out_component(component_boxes, component_links)
        if left and left + width > max(_MAX_SHELF_WIDTH, right):
            left = 0
            top = bottom + 2 * _GAP_Y
        for cell in (*component_boxes, *(link.label for link in component_links)):
            cell.x = cell.x + left
            cell.y = cell.y + top
        for link in component_links:
            link.points = [(x + left, y + top) for x, y in link.points]
        right = max(right, left + width)
        bottom = max(bottom, top + height)
        left += width + 2 * _GAP_X
    return right, bottom


def _find_components(boxes: Sequence[Cell], links: Sequence[Link]) -> Iterable[tuple[list[Cell], list[Link]]]:
    parents = {box: box for box in boxes}

    def find_root(box: Cell) -> Cell:
        while parents[box] is not box:
            parents[box] = parents[parents[box]]
            box = parents[box]
        return box

    for link in links:
        parents[find_root(link.target)] = find_root(link.source)
    components: dict[Cell, tuple[list[Cell], list[Link]]] = defaultdict(lambda: ([], []))
    for box in boxes:
        components[find_root(box)][0].append(box)
    for link in links:
        components[find_root(link.source)][1].append(link)
    return components.values()


def _lay_out_component(boxes: Sequence[Cell], links: Sequence[Link]) -> Point:
    _assign_rows(_sort_topologically(boxes, links), links)
    rows: list[list[Cell]] = [[] for _ in range(max((box.row for box in boxes), default=0) + 1)]
    for box in boxes:
        rows[box.row].append(box)
    paths = _insert_dummy_cells(links, rows)
    sweeps = max(4, min(_MAX_SWEEPS, _SWEEP_BUDGET // (sum(map(len, rows)) + 1)))
    _reduce_crossings(rows, sweeps)
    width = _assign_x_coordinates(rows, min(2 * sweeps, 36))
    heights = [max((cell.height for cell in row), default=0) for row in rows]
    tops = list(accumulate((height + _GAP_Y for height in heights), initial=0.0))
    for row, top, height in zip(rows, tops, heights, strict=False):
        for cell in row:
            cell.y = top + height / 2
    for link, path in zip(links, paths, strict=True):
        link.points = _route_link(link, path, heights)
    return width, tops[-1] - _GAP_Y


def _sort_topologically(boxes: Sequence[Cell], links: Sequence[Link]) -> list[Cell]:
    """Sorts ``boxes`` by depth-first search from the sources, and marks each back edge as ``upward``."""
    outgoing: dict[Cell, list[Link]] = defaultdict(list)
    for link in links:
        outgoing[link.source].append(link)
    reached = {link.target for link in links}
    is_open: dict[Cell, bool] = {}
    finished = []
    for root in sorted(boxes, key=reached.__contains__):
        stack = [] if root in is_open else [(root, iter(outgoing[root]))]
        while stack:
            box, remaining = stack[-1]
            is_open[box] = True
            if (step := next(remaining, None)) is None:
                is_open[box] = False
                finished.append(stack.pop()[0])
            elif step.target in is_open:
                step.upward = is_open[step.target]
            else:
                stack.append((step.target, iter(outgoing[step.target])))
    return finished[::-1]


def _assign_rows(order: list[Cell], links: Sequence[Link]) -> None:
    lower: dict[Cell, list[Cell]] = defaultdict(list)
    for link in links:
        lower[link.upper].append(link.lower)
    for box in order:
        for other in lower[box]:
            other.row = max(other.row, box.row + 2)
    for box in order:
        if box.row == 0 and lower[box]:
            box.row = min(other.row for other in lower[box]) - 2


def _insert_dummy_cells(links: Sequence[Link], rows: list[list[Cell]]) -> list[list[Cell]]:
    """Adds to ``rows`` a cell for each row that a link crosses, and returns each link's path of cells."""
    shared: dict[tuple[Cell, str, bool, int], Cell] = {}
    paths = []
    count = sum(map(len, rows))
    incoming_counts = Counter((link.lower, link.kind) for link in links)
    for link in links:
        link.label.row = link.upper.row + 1
        link.label.is_box = False
        rows[link.label.row].append(link.label)
        path = [link.upper, link.label]
        for row in range(link.label.row + 1, link.lower.row):
            name = (link.lower, link.kind, link.upward, row)
            link.is_merged = name in shared and incoming_counts[link.lower, link.kind] > _MAX_SEPARATE_LINKS
            if not link.is_merged:
                shared[name] = Cell(0, 0, row, is_box=False)
                rows[row].append(shared[name])
            path.append(shared[name])
            if link.is_merged:
                break
        else:
            path.append(link.lower)
        count += len(path) - 2
        if count > MAX_CELLS:
            raise StreamflowError(
                f"the flow is too large to draw: its layout has at least {count:,} cells "
                f"and exceeds the limit of {MAX_CELLS:,} cells"
            )
        for upper, lower in pairwise(path):
            upper.below.append(lower)
            lower.above.append(upper)
        paths.append(path)
    return paths


def _reduce_crossings(rows: list[list[Cell]], sweeps: int) -> None:
    """Reorders ``rows`` by alternating barycenter sweeps, and keeps the order with the fewest crossings."""
    best: tuple[int, list[list[Cell]]] | None = None
    for row in rows:
        _number_cells(row)
    rng = Random(0)
    for sweep in range(sweeps):
        if best and best[0] == 0:
            break
        for row in rows if sweep and not sweep % 4 else ():  # Random restarts escape local minima.
            rng.shuffle(row)
            _number_cells(row)
        for row in reversed(rows) if sweep % 2 else rows:
            for cell in row:
                if others := cell.below if sweep % 2 else cell.above:
                    cell.x = sum(other.x for other in others) / len(others)
            row.sort(key=lambda cell: cell.x)
            _number_cells(row)
        crossings = sum(map(_estimate_crossings, rows))
        if best is None or crossings < best[0]:
            best = crossings, [row[:] for row in rows]
    rows[:] = best[1] if best else rows


def _number_cells(row: list[Cell]) -> None:
    for position, cell in enumerate(row):
        cell.x = position - len(row) / 2


def _estimate_crossings(row: list[Cell]) -> int:
    """Returns the total displacement of the links below ``row``, which is at most twice their crossing count."""
    ends = [x for cell in row for x in sorted(other.x for other in cell.below)]
    return sum(
        abs(original_index - sorted_index)
        for sorted_index, original_index in enumerate(sorted(range(len(ends)), key=ends.__getitem__))
    )


def _assign_x_coordinates(rows: list[list[Cell]], sweeps: int) -> float:
    for sweep in range(sweeps + 1):
        for row in reversed(rows) if sweep % 2 else rows:
            _resolve_overlaps(row, [_compute_barycenter(cell) if sweep else (0.0, 1.0) for cell in row])
    for row in rows:
        _resolve_overlaps(row, [_snap_to_neighbour(cell) for cell in row])
    cells = [cell for row in rows for cell in row]
    left = min((cell.x - cell.width / 2 for cell in cells), default=0)
    for cell in cells:
        cell.x -= left
    return max((cell.x + cell.width / 2 for cell in cells), default=0)


def _compute_barycenter(cell: Cell) -> tuple[float, float]:
    """Returns the weighted mean x of the neighbours, and the total weight. Long links weigh more, to stay straight."""
    total = weight = 0.0
    for side in (cell.above, cell.below):
        for other in side:
            strength = (1 if cell.is_box or other.is_box else 2) / max(len(side), 1) ** 0.5
            total = total + strength * other.x
            weight = weight + strength
    return (total / weight, weight) if weight else (cell.x, 0.01)


def _snap_to_neighbour(cell: Cell) -> tuple[float, float]:
    max_distance = _SNAP_DISTANCE if cell.is_box or cell.width else 3 * _SNAP_DISTANCE
    near = [
        other.x
        for other in cell.above
        if abs(other.x - cell.x) < (_SNAP_DISTANCE if other.is_box else max_distance)
    ]
    return (near[0], 100) if near else (cell.x, 1)


def _resolve_overlaps(row: list[Cell], targets: list[tuple[float, float]]) -> None:
    """Moves the cells as close to ``targets`` as possible without overlap. Colliding cells move as one block."""
    steps = ((one.width + other.width) / 2 + _GAP_X for one, other in pairwise(row))
    offsets = list(accumulate(steps, initial=0.0))
    blocks: list[tuple[float, float, int]] = []
    for (target_x, weight), offset in zip(targets, offsets, strict=False):
        x = target_x - offset
        size = 1
        while blocks and blocks[-1][0] > x:
            other_x, other_weight, other_size = blocks.pop()
            x = (x * weight + other_x * other_weight) / (weight + other_weight)
            weight = weight + other_weight
            size = size + other_size
        blocks.append((x, weight, size))
    starts = (x for x, _, size in blocks for _ in range(size))
    for cell, start, offset in zip(row, starts, offsets, strict=False):
        cell.x = start + offset


def _route_link(link: Link, path: list[Cell], heights: list[float]) -> list[Point]:
    upper = path[0]
    last = path[-1]
    points = [(_compute_port_x(upper, upper.below, path[1]), upper.y + upper.height / 2)]
    for cell in path[1:-1]:
        if cell.row % 2 and not heights[cell.row] and len(cell.above) == 1:
            continue  # The row has no label to avoid, and no link merges at this cell.
        half_height = 0 if cell.row % 2 else heights[cell.row] / 2
        points += [(cell.x, cell.y - half_height), (cell.x, cell.y + half_height)]
    if link.is_merged:
        points.append((last.x, last.y - (0 if last.row % 2 else heights[last.row] / 2)))
    else:
        points.append((_compute_port_x(last, last.above, path[-2]), last.y - last.height / 2))
    return [point for point, _ in groupby(points)]


def _compute_port_x(box: Cell, side: list[Cell], neighbour: Cell) -> float:
    """Returns the x at which a link meets ``box``: the centre for a single link, else offset towards ``neighbour``."""
    max_offset = max(box.width / 2 - 20, 0)
    return box.x if len(side) == 1 else box.x + max(-max_offset, min(max_offset, (neighbour.x - box.x) / 3))
