"""The iteration loop that every model runs on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from wsvd_cli.errors import DataError
from wsvd_cli.events import Iteration, emit

MAX_RETRIES = 6
_LEVEL = 0.01  # objectives that differ by more than this share do not differ by rounding


class Point(Protocol):
    """A model's parameters, with what the loop needs to know about them."""

    @property
    def objective(self) -> float: ...

    @property
    def sigma2(self) -> float: ...

    @property
    def rank(self) -> int: ...

    @property
    def change(self) -> float:
        """How far the scores moved in reaching this point, relative to their size."""


@dataclass
class Trace:
    """The objective and σ² after each iteration, and how the loop ended."""

    objective: list[float] = field(default_factory=list)
    sigma2: list[float] = field(default_factory=list)
    converged: bool = False
    rejected: int = 0  # proposals thrown away, which a sound solver seldom makes
    broke_down: bool = False  # no step could be taken, so more iterations would not help


def iterate[P: Point](
    point: P,
    advance: Callable[[P, int], P],
    *,
    max_iter: int,
    tol: float,
    min_iter: int = 0,
    patience: int = 2,
) -> tuple[P, Trace]:
    """Climb from `point` until the scores settle.

    1. `advance(point, retries)` proposes the next point.
    2. A proposal whose objective is lower, or not finite, is thrown away, and `advance` is asked again
       with `retries` one higher, for a more cautious step. So the trace never falls.
    3. The loop has converged when `patience` iterations running change the scores by less than `tol` and
       `min_iter` are done, or when even the most cautious step gains nothing: the limit of floating point.
    4. If every try loses far more than rounding could, or is not a number, the loop has broken down. It
       ends at the best point so far, or with an error if it never left the start.
    """
    trace = Trace()
    calm = 0
    while len(trace.objective) < max_iter and not (trace.converged or trace.broke_down):
        level = False
        for retries in range(MAX_RETRIES + 1):
            proposal = advance(point, retries)
            if point.objective <= proposal.objective < math.inf:
                point = proposal
                calm = calm + 1 if point.change < tol else 0
                trace.converged = calm >= patience and len(trace.objective) + 1 >= min_iter
                break
            trace.rejected += 1
            level |= math.isclose(proposal.objective, point.objective, rel_tol=_LEVEL, abs_tol=_LEVEL)
        else:
            trace.converged = level and math.isfinite(point.objective)
            trace.broke_down = not trace.converged
        if trace.broke_down and not trace.objective:
            raise DataError(
                "The fit broke down at its first step, which lost all precision. "
                "Look for extreme values, standard errors or covariates, and rescale or remove them."
            )
        trace.objective.append(point.objective)
        trace.sigma2.append(point.sigma2)
        emit(Iteration(len(trace.objective), point.objective, point.sigma2, point.change, point.rank))
    return point, trace
