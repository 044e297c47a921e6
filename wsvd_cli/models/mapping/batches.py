"""What a new batch adds to its cells, measured against a reference that stays where it is.

The measure is the difference within pairs of cells, one from each side, that are among each other's nearest.
A type that the reference lacks forms no such pairs while others lie closer. So it moves with the types
around it, and is not drawn onto them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.geometry import closeness, count_states, k_means, means, softmax, within
from wsvd_cli.models.mapping.neighbours import nearest, tasks

type View = Callable[[Array], Array]
"""From the points that are shifted to the space in which they are compared."""

_SAMPLE = 2048  # cells of each side
_FEW = 256  # cells, for a median or a share
_PAIRED = 10
_SAME = 0.1  # of a spacing: two points so close are one cell
_COMMON_ROUNDS, _STATE_ROUNDS = 2, 2
_STATE_DIVISOR = 16  # states are broad, so that a new type beside one is not given a shift of its own
_BANDWIDTH = 0.2  # of a state, as a share of its cells' mean squared distance from its centre
_FEW_CELLS = 15.0  # so many paired cells earn a state half of its own shift
_CLEAR, _CHANCE = 0.3, 2.5  # in spacings: the least shift that counts, and what chance adds for one cell
_LONE = 1.6  # one type alone is moved no further than this
_SEVERAL_TYPES = 0.7  # the paired anchors' variance, as a share of that of all


@dataclass(frozen=True)
class Anchors:
    """Some of a reference's cells, in states."""

    points: Array
    view: View
    places: Array
    centres: Array
    bandwidth: float
    shares: Array
    spacing: float  # the usual distance to a cell's neighbours

    @classmethod
    def of(cls, points: Array, view: View) -> Self:
        points = _some(points)
        places = view(points)
        groups = k_means(places, count_states(len(places) // _STATE_DIVISOR), steps=3)
        centres, bandwidth = (
            means(places, groups),
            _BANDWIDTH * float(np.trace(within(places, groups))) + 1e-20,
        )
        shares = softmax(closeness(places, centres) / bandwidth)
        spacing = float(np.median(nearest(places[:: len(places) // _FEW + 1], places, _PAIRED)[1][:, -1]))
        return cls(points, view, places, centres, bandwidth, shares, spacing + 1e-20)

    def shift(self, runner: Runner, points: Array, *, declared: bool) -> Array | None:
        """What to take from the cells of one batch, or None if they are best left where they are.

        Unless they are `declared` a new batch, several types must agree on a clear shift. A lone type that
        lies apart may as well be a new one.
        """
        sample = _some(points)
        if not declared and self._holds(sample):
            return None
        shift, clear = (
            np.zeros_like(sample),
            np.hypot(_CLEAR, _CHANCE / min(len(sample), len(self.points)) ** 0.5),
        )
        for number in range(_COMMON_ROUNDS + _STATE_ROUNDS):
            places = self.view(sample - shift)
            common, by_state, trust, breadth = self._measure(sample, places)
            size = (
                np.median(np.linalg.norm(self.view(sample - common) - self.view(sample), axis=1))
                / self.spacing
            )
            if number == 0 and not declared and size < clear * 2 / 3:
                return None
            if number == _COMMON_ROUNDS:
                lone = breadth < _SEVERAL_TYPES
                if (lone and size > _LONE) if declared else (lone or size < clear):
                    return None
            shift = common + (self._blend(places, by_state, trust) if number >= _COMMON_ROUNDS else 0)

        def shift_run(rows: slice) -> Array:
            first = self._blend(self.view(points[rows] - common), by_state, trust)
            return common + self._blend(self.view(points[rows] - common - first), by_state, trust)

        return np.concatenate(list(runner.map(shift_run, tasks(len(points)))), dtype=np.float32)

    def _holds(self, points: Array) -> bool:
        """Whether many of the cells are anchors themselves."""
        apart = nearest(self.view(points[:: len(points) // _FEW + 1]), self.places, _PAIRED)[1]
        return bool(np.mean(apart[:, 0] < _SAME * apart[:, -1]) > 0.25)

    def _measure(self, points: Array, places: Array) -> tuple[Array, Array, Array, float]:
        """The shift that states share, each one's further shift and the trust in it, and their breadth."""
        forth, back = nearest(places, self.places, _PAIRED)[0], nearest(self.places, places, _PAIRED)[0]
        cells, rank = np.nonzero((back[forth] == np.arange(len(points))[:, None, None]).any(axis=2))
        anchors = forth[cells, rank]
        weight = 1 / np.sqrt(np.bincount(cells)[cells] * np.bincount(anchors)[anchors], dtype=np.float32)
        shares = self.shares[anchors] * weight[:, None]
        seen, sizes = means(points[cells] - self.points[anchors], shares), shares.sum(axis=0)
        trust = sizes / (sizes + _FEW_CELLS)
        common = trust @ seen / (trust.sum() + 0.1)
        paired = np.average(self.places[anchors], 0, weight)
        spread = np.average(np.square(self.places[anchors] - paired).sum(axis=1), 0, weight)
        breadth = float(spread / (self.places.var(axis=0).sum() + 1e-20))
        return common, trust[:, None] * (seen - common), trust, breadth

    def _blend(self, places: Array, by_state: Array, trust: Array) -> Array:
        return softmax(closeness(places, self.centres) / self.bandwidth + np.log(trust + 1e-6)) @ by_state


def _some(points: Array) -> Array:
    """An even sample, whatever the points' order."""
    return points[
        points[:, 0].argsort()[np.linspace(0, len(points) - 1, min(len(points), _SAMPLE), dtype=int)]
    ]
