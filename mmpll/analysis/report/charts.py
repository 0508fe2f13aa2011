"""Lays out the training curves, which the template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

WIDTH, HEIGHT = 340, 190
LEFT, RIGHT, TOP, BOTTOM = 44, 326, 12, 156

Point = tuple[float, float]


@dataclass(frozen=True)
class Curve:
    name: str
    points: list[Point]
    selected_point: Point | None
    selected_value: float | None


@dataclass(frozen=True)
class Chart:
    curves: list[Curve]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    selected_x: float


def line_chart(
    history: Sequence[dict[str, Any]], names: dict[str, str], selected_epoch: int
) -> Chart | None:
    """One curve for each key of ``names`` that has values, or None if no key has any."""
    series = {name: values for key, name in names.items() if (values := _by_epoch(history, key))}
    if not series:
        return None
    epochs = [selected_epoch, *(entry['epoch'] for entry in history)]
    first, last = min(epochs), max(epochs)
    heights = [value for values in series.values() for value in values.values()]
    levels = _levels(min(heights), max(heights))

    def x(epoch: float) -> float:
        return _scale(epoch, first, last, LEFT, RIGHT)

    def y(value: float) -> float:
        return _scale(value, levels[0], levels[-1], BOTTOM, TOP)

    curves = []
    for name, values in series.items():
        points = {epoch: (x(epoch), y(value)) for epoch, value in values.items()}
        curves.append(
            Curve(name, [*points.values()], points.get(selected_epoch), values.get(selected_epoch))
        )
    marked = [e for e in _levels(first, last) if first <= e <= last and e == int(e)]
    return Chart(
        curves,
        x_ticks=[(x(epoch), f'{epoch:g}') for epoch in marked],
        y_ticks=[(y(level), f'{level:g}') for level in levels],
        selected_x=x(selected_epoch),
    )


def _by_epoch(history: Sequence[dict[str, Any]], key: str) -> dict[int, float]:
    return {
        entry['epoch']: entry[key]
        for entry in history
        if entry.get(key) is not None and math.isfinite(entry[key])
    }


def _levels(low: float, high: float) -> list[float]:
    """A few evenly spaced round numbers that enclose the range."""
    if math.isclose(low, high, abs_tol=1e-9):
        return [low]
    rough = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [round(k * step, 12) for k in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _scale(value: float, low: float, high: float, start: float, end: float) -> float:
    along = (value - low) / (high - low) if high > low else 0.5
    return round(start + along * (end - start), 1)
