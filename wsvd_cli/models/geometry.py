"""Groups of points, and the scales between them.

Every choice here is made from fixed random numbers and varies smoothly with the points, so that fits which
differ by rounding, or by their seed, end with the same groups.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array

_SOFTENING = 0.25  # of the mean squared length
_SHARPNESS = 50.0  # of k-means' soft assignments, against the mean squared distance to a centre


@dataclass(frozen=True)
class Sphere:
    """A linear map, then lengths drawn in towards 1.

    Far from the centre a distance becomes an angle, which ignores how strongly a cell shows its type. Near
    the centre nothing changes, so a continuum that passes through it stays whole.
    """

    matrix: Array
    centre: Array
    radius: float  # the root mean square length

    @classmethod
    def of(cls, points: Array, matrix: Array) -> Self:
        centre = points.mean(axis=0)
        radius = float(np.linalg.norm((points - centre) @ matrix)) / len(points) ** 0.5
        return cls(matrix, centre, max(radius, 1e-12))

    def scaled(self, points: Array) -> Array:
        """The linear part alone, in units of the radius."""
        return (points - self.centre) @ (self.matrix / self.radius)

    def __call__(self, points: Array) -> Array:
        return drawn_in(self.scaled(points))


def drawn_in(points: Array) -> Array:
    """Points whose mean squared length is 1, inside the unit ball."""
    return points / np.sqrt(np.vecdot(points, points) + _SOFTENING)[:, None]


def power(matrix: Array, exponent: float) -> Array:
    """Of a covariance matrix, in single precision. Directions without variance are given a trace of it."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    values = np.maximum(values, 1e-7 * values[-1] + 1e-20)
    return ((vectors * values**exponent) @ vectors.T).astype(np.float32)


def softmax(logits: Array, axis: int = -1) -> Array:
    """Shares that sum to 1. None is small enough to slow the products that it enters."""
    shares = np.exp(np.maximum(logits - logits.max(axis, keepdims=True), -25))
    return shares / shares.sum(axis, keepdims=True)


def members(codes: Array, count: int) -> sparse.csc_array:
    """Cells × groups, with 1 where the cell is in the group."""
    places = np.arange(len(codes)), codes
    return sparse.csc_array((np.ones(len(codes), np.float32), places), (len(codes), count))


def means(points: Array, shares: Array | sparse.csc_array) -> Array:
    """Each group's mean. `shares` is cells × groups."""
    return shares.T @ points / (shares.sum(axis=0)[:, None] + 1e-9)


def within(points: Array, shares: Array | sparse.csc_array) -> Array:
    """The covariance about the groups' means."""
    points = points - points.mean(axis=0, dtype=np.float64)
    centres = means(points, shares)
    return (points.T @ points - (centres.T * shares.sum(axis=0)) @ centres) / len(points)


def closeness(points: Array, centres: Array) -> Array:
    """Minus half the squared distance to each centre, but for a term that is the same for all of them."""
    return points @ centres.T - np.vecdot(centres, centres) / 2


def count_states(n_cells: int) -> int:
    """Enough for a continuum to be covered, and few enough for each to have a covariance."""
    return min(max(round(1.5 * n_cells**0.5), 2), 64)


def k_means(points: Array, count: int, steps: int, draw: int = 0) -> Array:
    """Each cell's share in each group, nearly all or nothing. The seeds are those of k-means++."""
    rng, squares = np.random.default_rng(draw), np.vecdot(points, points)
    distance, seeds = np.full(len(points), 4 * squares.max() + 1e-20), []
    for _ in range(count):
        # The winner of a race between exponentials is drawn in proportion to `distance`.
        seeds.append(seed := (distance / (rng.standard_exponential(len(points)) + 1e-30)).argmax())
        distance = np.minimum(distance, np.maximum(squares + squares[seed] - 2 * (points @ points[seed]), 0))
    sharpness = np.float32(_SHARPNESS / (distance.mean() + 1e-4 * squares.mean() + 1e-20))
    shares = softmax(sharpness * closeness(points, points[seeds]))
    for _ in range(steps):
        shares = softmax(sharpness * closeness(points, means(points, shares)))
    return shares


def sample_cells(batch: Array, count: int) -> Array:
    """About `count` cells in their order: at random, but with all batches as equal as their sizes allow."""
    if len(batch) <= count:
        return np.arange(len(batch))
    sizes = np.bincount(batch)
    order = np.lexsort((np.random.default_rng(0).random(len(batch)), batch))
    place = np.arange(len(batch)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.sort(order[np.argsort(place, kind="stable")[:count]])
