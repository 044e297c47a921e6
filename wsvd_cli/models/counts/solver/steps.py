"""Turning approximate Newton directions into safe steps, for every cell or every gene at once."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array

MOMENTUM = 0.35  # on each side; the two add up, and must stay below 1
MAX_MOVE = 4.0  # root mean square, in a row of η
DAMPING = 1e-3  # added to every curvature, for parameters that the data do not determine


@dataclass(frozen=True)
class StepState:
    """Each row's last step, the objective's slope along it before it was taken, and the row's step length."""

    step: Array
    slope: Array
    trust: Array

    @classmethod
    def still(cls, like: Array) -> Self:
        return cls(np.zeros_like(like), np.zeros(len(like), like.dtype), np.ones(len(like), like.dtype))

    def turned(self, basis: Array) -> Self:
        return replace(self, step=self.step @ basis)

    def following(
        self, gradient: Array, newton: Array, metric: Array, step_scale: float, momentum: float
    ) -> Self:
        """The next step. `metric` gives its mean square effect on η; `step_scale` < 1 asks for caution.

        A row that overshot last time has its steps halved; one still climbing keeps some momentum.
        """
        slope = np.vecdot(gradient, self.step)
        trust = np.where(slope < -np.abs(self.slope) / 2, self.trust / 2, np.minimum(self.trust * 1.3, 1))
        step = newton * trust[:, None]
        if step_scale == 1:
            step += self.step * ((slope > 0) * step.dtype.type(momentum))[:, None]
        step = capped(step, metric) * step_scale
        return type(self)(step, np.vecdot(gradient, step), trust)


def capped(step: Array, metric: Array) -> Array:
    """`step`, with no row moving η by more than `MAX_MOVE`."""
    mean_square = np.maximum(np.vecdot(step @ metric, step), MAX_MOVE**2)
    return step * (MAX_MOVE / np.sqrt(mean_square))[:, None]


def flush_tiny(values: Array) -> Array:
    """Zero what a dying factor leaves, before its products become subnormal numbers, which are slow."""
    return values * (np.abs(values) > 1e-15)
