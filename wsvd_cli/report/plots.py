"""The report's pictures, as SVG paths. They hold numbers only; users' labels go in the page, as text.

A plotting library takes longer to load and draw than a small data set takes to fit.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.report.columns import MOST_GROUPS

WIDTH = 1000  # of the area inside the axes
INK, GREY = "#2563a8", "#d4d4d4"
PALETTE = [
    f"oklch({(0.62, 0.76, 0.46)[n // 4 % 3]} 0.15 {(255 + 151 * n) % 360})" for n in range(MOST_GROUPS)
]
SHADES = [
    f"oklch({0.3 + 0.6 * t:.2f} 0.14 {310 - 205 * t:.0f})" for t in np.linspace(0, 1, 16)
]  # low to high
_LAYERS = 8  # in which colours take turns, so that none hides the others


class Stroke(NamedTuple):
    """An SVG path."""

    path: str
    colour: str
    width: float
    cap: str = "round"


@dataclass(frozen=True)
class Axis:
    """A range of values, laid along `length`."""

    label: str
    low: float  # these two are logarithms if `log`
    high: float
    length: int
    log: bool = False
    whole: bool = False

    @classmethod
    def of(cls, label: str, values: Array, length: int, *, log: bool = False) -> Axis:
        scaled = np.log10(values) if log else values
        margin = 0.04 * np.ptp(scaled) or 0.6
        return cls(label, scaled.min() - margin, scaled.max() + margin, length, log, values.dtype.kind == "i")

    def places(self, values: Array) -> Array:
        scaled = np.log10(values) if self.log else values
        return np.rint((scaled - self.low) / (self.high - self.low) * self.length).astype(int)

    @property
    def ticks(self) -> list[tuple[int, str]]:
        """At most six round values. A logarithmic axis has powers of ten, unless it is too short."""
        if self.log and np.floor(self.high) > np.ceil(self.low):
            values = 10 ** _round_values(self.low, self.high, whole=True)
        else:
            ends = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
            values = _round_values(*ends, whole=self.whole)
        return [(place, f"{value:.4g}") for place, value in zip(self.places(values), values, strict=True)]


@dataclass(frozen=True)
class Plot:
    """What `templates/plot.svg` draws, with y upwards."""

    x: Axis
    y: Axis
    strokes: list[Stroke]
    numbers: list[tuple[int, int, int]] = field(default_factory=list)  # x, y and a place in the palette


def trace(values: Array, label: str, log: bool = False) -> Plot:
    """A value after each iteration."""
    steps = np.arange(1, len(values) + 1)
    x, y = Axis.of("Iteration", steps, WIDTH), Axis.of(label, values, 700, log=log)
    places = np.column_stack([x.places(steps), y.places(values)])
    return Plot(x, y, [Stroke("M" + " ".join(map(str, places.ravel())), INK, 5), _dots(places, INK, 18)])


def explained(ratio: Array, of: str) -> Plot:
    """Each component's share."""
    x = Axis("Component", 0.3, len(ratio) + 0.7, WIDTH, whole=True)
    y = Axis(f"% of {of}", 0, 104 * ratio.max() or 1, 700)
    tops = zip(x.places(np.arange(1, len(ratio) + 1)), y.places(100 * ratio), strict=True)
    path = "".join(f"M{across} 0V{up}" for across, up in tops)
    return Plot(x, y, [Stroke(path, INK, 0.8 * WIDTH / (x.high - x.low), "butt")])


def dispersion(mean: Array, sigma2: Array, are_counts: bool) -> Plot:
    """Each gene's σ² against its mean."""
    x = Axis.of("Mean count" if are_counts else "Mean", mean, WIDTH, log=are_counts)
    y = Axis.of("σ²", sigma2, 700, log=True)
    places = np.unique(np.column_stack([x.places(mean), y.places(sigma2)]) // 4 * 4, axis=0)
    return Plot(x, y, [_dots(places, INK, _dot_size(len(mean)))])


def cells(points: Array, names: list[str], codes: Array, colours: list[str], numbered: bool = False) -> Plot:
    """A dot for each cell. `codes` are places in `colours`, or −1 for grey."""
    x, y = (Axis.of(name, values, WIDTH) for name, values in zip(names, points.T, strict=True))
    places, size = np.column_stack([x.places(points[:, 0]), y.places(points[:, 1])]), _dot_size(len(points))
    strokes = [_dots(places[codes < 0], GREY, size)]
    for layer in np.array_split(np.flatnonzero(codes >= 0), _LAYERS):
        strokes += [
            _dots(places[layer[codes[layer] == code]], colours[code], size) for code in set(codes[layer])
        ]
    groups = np.unique(codes[(codes >= 0) & numbered])
    return Plot(x, y, strokes, [(*_middle(places[codes == code]), code) for code in groups])


def _middle(places: Array) -> tuple[int, int]:
    """The place nearest to the median."""
    return tuple(places[np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()])


def _dots(places: Array, colour: str, size: float) -> Stroke:
    return Stroke("".join(f"M{x} {y}h0" for x, y in places.tolist()), colour, size)


def _dot_size(count: int) -> float:
    return round(np.clip(500 / count**0.5, 6, 22), 1)


def _round_values(low: float, high: float, whole: bool) -> Array:
    steps = 10 ** np.floor(np.log10((high - low) / 6)) * np.array([1, 2, 5, 10])
    step = max(steps[steps >= (high - low) / 6][0], whole)
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0  # + 0.0 turns −0 into 0
