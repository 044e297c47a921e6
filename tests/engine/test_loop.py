from dataclasses import dataclass
from math import inf, nan

import pytest

from wsvd_cli.engine.loop import MAX_RETRIES, iterate
from wsvd_cli.errors import DataError


@dataclass
class Point:
    objective: float
    change: float = 1.0
    sigma2: float = 0.5
    rank: int = 2


def scripted(*proposals, max_iter=10, min_iter=0):
    """The last point, the trace, and the retries that each proposal was asked for with."""
    waiting, asked = iter(proposals), []

    def advance(_, retries):
        asked.append(retries)
        return next(waiting)

    return *iterate(Point(0), advance, max_iter=max_iter, tol=0.1, min_iter=min_iter), asked


def test_it_stops_after_two_calm_iterations_running():
    point, trace, _ = scripted(Point(1, 0.01), Point(2), Point(3, 0.01), Point(4, 0.01), Point(5))
    assert (point.objective, trace.objective, trace.sigma2) == (4, [1, 2, 3, 4], [0.5] * 4)
    assert trace.converged


def test_calm_does_not_end_it_before_the_least_number_of_iterations():
    _, trace, _ = scripted(*(Point(height, 0) for height in range(9)), min_iter=5)
    assert (len(trace.objective), trace.converged) == (5, True)


def test_a_fall_or_a_nan_is_tried_again_with_more_caution():
    _, trace, asked = scripted(Point(-1), Point(nan), Point(1), Point(2), max_iter=2)
    assert (trace.objective, asked, trace.rejected) == ([1, 2], [0, 1, 2, 0], 2)
    assert not trace.converged


def test_it_stays_at_the_best_point_when_no_step_gains():
    point, trace, _ = scripted(Point(1), Point(1 - 1e-7), *[Point(-inf)] * MAX_RETRIES)
    assert (point.objective, trace.objective, trace.converged) == (1, [1, 1], True)


@pytest.mark.parametrize("objective", [nan, inf, -inf, -1e30])
def test_steps_that_overflow_are_not_convergence(objective):
    steps = [Point(objective, change=0)] * (MAX_RETRIES + 1)
    point, trace, _ = scripted(Point(1), *steps)
    assert (point.objective, trace.converged, trace.broke_down) == (1, False, True)
    with pytest.raises(DataError, match="broke down at its first step"):
        scripted(*steps)
