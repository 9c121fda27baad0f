"""Formats measurements as medians for JSON output, and as Markdown tables with ranges."""

from collections.abc import Mapping, Sequence
from statistics import median

Measurement = dict[str, float]
Measurements = Mapping[str, Sequence[Measurement]]


def format_number(value: float) -> str:
    """Format `value` with three significant digits. Further digits are below the variation between runs."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def compute_medians(measurements: Measurements) -> dict[str, Measurement]:
    return {
        system: {metric: round(median(run[metric] for run in runs), 3) for metric in runs[0]}
        for system, runs in measurements.items()
    }


def _format_cell(values: Sequence[float]) -> str:
    if not values:
        return ""
    low = format_number(min(values))
    high = format_number(max(values))
    return low if low == high else f"{format_number(median(values))} ({low} to {high})"


def format_markdown_table(workload: str, measurements: Measurements, failures: Mapping[str, str]) -> str:
    """Return a table with one row per metric and one column per system. A cell has the median and the range."""
    metrics = dict.fromkeys(metric for runs in measurements.values() for metric in runs[0])
    rows = [[f"`{workload}`", *measurements], ["---", *["---:"] * len(measurements)]]
    for metric in metrics:
        cells = [
            _format_cell([run[metric] for run in runs if metric in run]) for runs in measurements.values()
        ]
        rows.append([f"`{metric}`", *cells])
    rows.append(["readings", *(str(len(runs)) for runs in measurements.values())])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    notes = [
        f"`{workload}`, {system} failed: {reason.splitlines()[0]}" for system, reason in failures.items()
    ]
    return "\n\n".join([table, *notes] if measurements else notes)
