"""The count model's inner loops, on tiles small enough to stay in cache.

For a tile: one product gives the predictor η, vectorised loops turn it into the score (y − m)/(1 + σ²m) and
the weight −∂score/∂η, and products of those with the other side's factors give gradient and curvature.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numpy.polynomial import Chebyshev, Polynomial

from wsvd_cli.engine.blas import gemm
from wsvd_cli.engine.jit import helper, inlined, intrinsic, kernel
from wsvd_cli.engine.source import Array

TILE = 128
_AREA = TILE * TILE
# One flat workspace with fixed offsets, so that the compiler can see that nothing overlaps.
_SCORE, _WEIGHT = 0, _AREA  # they hold η and y at first
_COUNT_TERM, _LOG_SPREAD, _FISHER, _SIGMA2, _MEAN, _ASIDE = range(2 * _AREA, 2 * _AREA + 6 * TILE, TILE)
N_SUMS = 3
WORKSPACE = _ASIDE + _AREA

POISSON = 1e-15  # a σ² that stands for none, so that one kernel serves both likelihoods
f32 = np.float32
MIN_ETA, MAX_ETA = f32(-25), f32(40)
LARGE_COUNT = f32(500)  # above it, float32 would lose the likelihood's last digits


def _coefficients(function: Any, degree: int, low: float, high: float) -> tuple[np.float32, ...]:
    fitted = Chebyshev.interpolate(function, degree, domain=[low, high]).convert(kind=Polynomial)
    return tuple(f32(value) for value in fitted.coef[::-1])


_EXP = _coefficients(np.exp, 5, -math.log(2) / 2, math.log(2) / 2)
_LOG = _coefficients(lambda x: (np.log1p(x) - x) / x**2, 7, math.sqrt(0.5) - 1, math.sqrt(2) - 1)


@intrinsic
def _as_float(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(types.float32)
    )


@intrinsic
def _as_bits(_: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(types.int32)
    )


@inlined
def _exp(x: Any) -> Any:
    """exp as 2ⁿ times a polynomial. Unlike the C library's, it vectorises."""
    n = np.rint(x * f32(1 / math.log(2)))
    r = x - n * f32(math.log(2))
    series = ((((_EXP[0] * r + _EXP[1]) * r + _EXP[2]) * r + _EXP[3]) * r + _EXP[4]) * r + _EXP[5]
    return series * _as_float(np.int32(np.int32(n) + np.int32(127)) << np.int32(23))


@inlined
def _log1p(x: Any) -> Any:
    """log(1 + x) for x ≥ 0, from 1 + x = 2ⁿ(1 + r) with 1 + r between √½ and √2."""
    n = np.int32(np.int32(_as_bits(f32(1) + x) - np.int32(0x3F3504F3)) >> np.int32(23))
    scale = _as_float(np.int32(np.int32(127) - n) << np.int32(23))
    r = x * scale + _as_float(_as_bits(scale - f32(1)))
    series = ((_LOG[0] * r + _LOG[1]) * r + _LOG[2]) * r + _LOG[3]
    series = (((series * r + _LOG[4]) * r + _LOG[5]) * r + _LOG[6]) * r + _LOG[7]
    return (series * r + f32(1)) * r + f32(n) * f32(math.log(2))


@helper
def _ordinary_entries(work: Array, height: int, with_likelihood: bool) -> None:
    """Replace η and y by the score and the weight, adding to the genes' sums.

    Several short loops beat one long one, whose chain of dependent steps stalls the processor.
    """
    index = np.uint64  # an unsigned index needs no test for counting from the end
    overdispersed = work[_SIGMA2] > f32(2 * POISSON)
    for row in range(height):
        etas, counts = row * TILE, _WEIGHT + row * TILE
        if with_likelihood:
            for gene in range(TILE):
                work[index(_COUNT_TERM + gene)] += work[index(counts + gene)] * min(
                    work[index(etas + gene)], MAX_ETA
                )
        for gene in range(TILE):
            work[index(_MEAN + gene)] = _exp(max(min(work[index(etas + gene)], MAX_ETA), MIN_ETA))
        if with_likelihood and overdispersed:
            for gene in range(TILE):
                log_spread = _log1p(work[index(_SIGMA2 + gene)] * work[index(_MEAN + gene)])
                work[index(_COUNT_TERM + gene)] -= work[index(counts + gene)] * log_spread
                work[index(_LOG_SPREAD + gene)] += log_spread
        for gene in range(TILE):
            mean, sigma2 = work[index(_MEAN + gene)], work[index(_SIGMA2 + gene)]
            shrink = f32(1) / (f32(1) + sigma2 * mean)
            score = (work[index(counts + gene)] - mean) * shrink
            work[index(etas + gene)] = score
            work[index(counts + gene)] = mean * shrink * (f32(1) + sigma2 * score)
            work[index(_FISHER + gene)] += mean * shrink
    if not overdispersed:
        for gene in range(TILE):
            work[_LOG_SPREAD + gene] = work[_SIGMA2 + gene] * work[_FISHER + gene]


@helper
def _large_entry(work: Array, place: Any, count: float, sums: Array, left: int) -> None:
    """The same for one large count, in double precision. Its η was set aside."""
    eta, sigma2 = np.float64(min(work[_ASIDE + place], MAX_ETA)), np.float64(work[_SIGMA2 + place % TILE])
    mean = math.exp(eta)
    shrink = 1 / (1 + sigma2 * mean)
    work[place], work[_WEIGHT + place] = (count - mean) * shrink, mean * shrink**2 * (1 + sigma2 * count)
    if sums.shape[1]:
        gene, log_spread = left + place % TILE, math.log1p(sigma2 * mean)
        sums[0, gene] += count * (eta - log_spread)
        sums[1, gene] += log_spread
        sums[2, gene] += mean * shrink


@helper
def _add_by_level(work: Array, first: Any, levels: Array, left: int, totals: Array) -> None:
    """Add each row of a tile to its cell's row of `totals`, if that has any."""
    for row in range(len(levels) if len(totals) else 0):
        level, start = np.uint32(levels[row]), first + row * TILE
        for gene in range(TILE):
            totals[level, np.uint64(left + gene)] += work[np.uint64(start + gene)]


@kernel
def derivatives(
    starts: Array,
    places: Array,
    counts: Array,
    cells: Array,
    batch: Array,
    group: Array,
    genes_by_tile: Array,
    batch_offsets: Array,
    sigma2: Array,
    for_genes: bool,
    facing: Array,
    basis: Array,
    gradient: Array,
    curvature: Array,
    sums: Array,
    batch_score: Array,
    batch_weight: Array,
    group_weight: Array,
    work: Array,
) -> None:
    """Add score · `facing` to `gradient` and weight · `basis` to `curvature`, for the genes or the cells.

    The genes' results are transposed tile by tile, so that their rows fill whole vector registers.
    """
    tiles = work[: 2 * _AREA].reshape(2 * TILE, TILE)
    n_across = len(genes_by_tile)
    for top in range(0, len(cells), TILE):
        height = min(TILE, len(cells) - top)
        band = slice(top, top + height)
        score, weight = tiles[:height], tiles[TILE : TILE + height]
        for across in range(n_across):
            left, tile = across * TILE, top // TILE * n_across + across
            gemm(False, cells[band], genes_by_tile[across], 0, score)
            for row in range(height if len(batch_offsets) else 0):
                level = np.uint32(batch[top + row])
                for gene in range(TILE):
                    work[np.uint64(row * TILE + gene)] += batch_offsets[level, np.uint64(left + gene)]
            for at in range(_WEIGHT, _SIGMA2):
                work[np.uint64(at)] = 0
            for gene in range(TILE):
                work[np.uint64(_SIGMA2 + gene)] = sigma2[np.uint64(left + gene)]
            for at in range(np.uint64(starts[2 * tile]), np.uint64(starts[2 * tile + 1])):
                work[np.uint64(_WEIGHT) + places[at]] = counts[at]
            for at in range(starts[2 * tile + 1], starts[2 * tile + 2]):
                work[_ASIDE + places[at]], work[places[at]] = work[places[at]], MIN_ETA

            _ordinary_entries(work, height, for_genes)
            for at in range(starts[2 * tile + 1], starts[2 * tile + 2]):
                _large_entry(work, places[at], counts[at], sums, left)
            if for_genes:
                for kind in range(N_SUMS):
                    for gene in range(TILE):
                        sums[kind, np.uint64(left + gene)] += work[
                            np.uint64(_COUNT_TERM + kind * TILE + gene)
                        ]
                _add_by_level(work, np.int64(_SCORE), batch[band], left, batch_score)
                _add_by_level(work, np.int64(_WEIGHT), batch[band], left, batch_weight)
                _add_by_level(work, np.int64(_WEIGHT), group[band], left, group_weight)
                size, more = facing.shape[1], basis.shape[1]
                gemm(True, facing[band], score, 1, gradient[across * size : (across + 1) * size])
                if more:
                    gemm(True, basis[band], weight, 1, curvature[across * more : (across + 1) * more])
            else:
                gemm(False, score, facing[left : left + TILE], 1, gradient[band])
                gemm(False, weight, basis[left : left + TILE], 1, curvature[band])
