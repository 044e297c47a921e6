"""The iteration loop that every model runs on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from wsvd_cli.events import Iteration, emit

MAX_RETRIES = 6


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


P = TypeVar("P", bound=Point)


@dataclass
class Trace:
    """The objective and σ² after each iteration, and how the loop ended."""

    objective: list[float] = field(default_factory=list)
    sigma2: list[float] = field(default_factory=list)
    converged: bool = False


def iterate[P: Point](
    point: P, advance: Callable[[P, int], P], *, max_iter: int, tol: float, min_iter: int = 0
) -> tuple[P, Trace]:
    """Climb from `point` until the scores settle.

    1. `advance(point, retries)` proposes the next point.
    2. A proposal whose objective is lower, or not a number, is thrown away, and `advance` is asked again
       with `retries` one higher, for a more cautious step. So the trace never falls.
    3. The loop has converged when two iterations running change the scores by less than `tol` and
       `min_iter` are done, or when even the most cautious step gains nothing: the limit of floating point.
    """
    trace = Trace()
    calm = 0
    while len(trace.objective) < max_iter and not trace.converged:
        for retries in range(MAX_RETRIES + 1):
            proposal = advance(point, retries)
            if proposal.objective >= point.objective:
                point = proposal
                calm = calm + 1 if point.change < tol else 0
                trace.converged = calm >= 2 and len(trace.objective) + 1 >= min_iter
                break
        else:
            trace.converged = True
        trace.objective.append(point.objective)
        trace.sigma2.append(point.sigma2)
        emit(Iteration(len(trace.objective), point.objective, point.sigma2, point.change, point.rank))
    return point, trace
