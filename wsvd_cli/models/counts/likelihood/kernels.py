"""The passes of `plain.py`, on tiles small enough to stay in cache.

For a tile: one product gives the predictor η, a vector loop turns it into the score (y − m)/(1 + σ²m) and
the weight −∂score/∂η, and products of those with the other side's parameters give gradient and curvature.

With s = 1/(1 + σ²m), the part of the log-likelihood that depends on η is yη + y log s − log(1 + σ²m)/σ².
The second term needs the non-zero counts alone, and the third is one logarithm of a product over the cells.
Logarithms, η among them, are to base 2 here.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from wsvd_cli.engine.jit import helper, kernel
from wsvd_cli.engine.simd.blas import gemm
from wsvd_cli.engine.simd.powers import exp2, log2_1p, octave
from wsvd_cli.engine.simd.vectors import load, prefetch, store, total, zeros
from wsvd_cli.engine.source import Array
from wsvd_cli.models.counts.likelihood.parameters import MAX_ETA, MIN_ETA
from wsvd_cli.models.counts.likelihood.tiles import BINS, LANES, STRIP, TILE, Tiles

_LOWEST, _HIGHEST = np.float32(MIN_ETA / math.log(2)), np.float32(MAX_ETA / math.log(2))

# Where things lie in the workspace. It starts with a tile's η, which becomes the score.
# The gaps keep the same entry of two parts from competing for one place in the cache.
_AREA, _STRIP_AREA, _GAP = TILE * TILE, STRIP * TILE, 320
_COUNTS, _SHRINKS, _ASIDE, _WEIGHTS = (_AREA + _GAP + part * (_STRIP_AREA + _GAP) for part in range(4))
_GATHERED = _WEIGHTS + _AREA
_COUNT_TERM, _LOG_INFLATION, _FISHER, _MEAN, _REST, WORKSPACE = (
    _GATHERED + _AREA + row * TILE for row in range(1, 7)
)

index = np.uint64  # an unsigned index needs no test for counting from the end


class TiledPredictor(NamedTuple):
    """What gives a block its η. The genes' arrays are tiles × anything × `TILE`."""

    cells: Array
    batch: Array
    genes: Array
    batch_offsets: Array
    sigma2: Array


class TiledSums(NamedTuple):
    """Sums over a block's cells, each tiles × anything × `TILE`."""

    gradient: Array
    curvature: Array
    likelihood: Array  # Σ y (η + log s), by no gene in particular; Σ log(1 + σ²m); Σ ms; Σ m
    batch_score: Array
    batch_weight: Array
    group_weight: Array


class _Strip(NamedTuple):
    top: int  # within its tile
    height: int
    weights: int  # where they go in the workspace
    first: int  # its ordinary counts lie from here, and its large ones from `large` to `last`
    large: int
    last: int


@kernel
def cell_pass(
    tiles: Tiles,
    predictor: TiledPredictor,
    design: Array,
    basis: Array,
    gradient: Array,
    curvature: Array,
    work: Array,
) -> None:
    """Add score · `design` to `gradient`, and weight · `basis` (if empty, Σ weight) to `curvature`."""
    exact = basis.shape[1] > 0
    for tile in range(len(tiles.starts) // BINS):
        top, across, score, weight = _predict(predictor, tile, work)
        sigma2, genes = predictor.sigma2[across, 0], slice(across * TILE, (across + 1) * TILE)
        for row in range(0, len(score), STRIP):
            strip = _lay_out(tiles, tile, row, len(score), exact, work)
            for at in range(0, strip.height * TILE, LANES):
                _entries(work, strip, at, load(sigma2, at % TILE, LANES))
            for at in range(strip.large, strip.last):
                _large_entry(work, strip, tiles.places[at], tiles.values[at], sigma2)
            for cell in range(0 if exact else strip.height):
                curvature[index(top + row + cell), 0] += total(load(work, strip.weights + cell * TILE, TILE))
        gemm(False, score, design[genes], 1, gradient[top : top + TILE])
        if exact:
            gemm(False, weight, basis[genes], 1, curvature[top : top + TILE])


@kernel
def gene_pass(
    tiles: Tiles,
    predictor: TiledPredictor,
    design: Array,
    basis: Array,
    group: Array,
    sums: TiledSums,
    work: Array,
) -> None:
    """Add `design` · score, `basis` · weight and the rest to `sums`. Any of those may have no rows."""
    exact = basis.shape[1] > 0
    for tile in range(len(tiles.starts) // BINS):
        top, across, score, weight = _predict(predictor, tile, work)
        sigma2, likelihood = predictor.sigma2[across, 0], sums.likelihood[across]
        first, last = tiles.starts[BINS * tile], tiles.starts[BINS * tile + BINS]
        for row in range(0, len(score), STRIP):
            strip = _lay_out(tiles, tile, row, len(score), exact, work)
            _entries_with_likelihood(work, strip, sigma2)
            for at in range(index(strip.first), index(strip.large)):
                work[index(_GATHERED - first) + at] = work[index(_SHRINKS - row * TILE) + tiles.places[at]]
            for at in range(strip.large, strip.last):
                gene, count = tiles.places[at] % TILE, tiles.values[at]
                eta, log_inflation, fisher, mean = _large_entry(work, strip, tiles.places[at], count, sigma2)
                likelihood[0, gene] += count * (eta - log_inflation)
                likelihood[1, gene] += log_inflation
                likelihood[2, gene] += fisher
                likelihood[3, gene] += mean
                work[_GATHERED - first + at] = 1
            cells = slice(top + row, top + row + strip.height)
            _add_by_level(work, row * TILE, predictor.batch[cells], sums.batch_score[across])
            _add_by_level(work, strip.weights, predictor.batch[cells], sums.batch_weight[across])
            _add_by_level(work, strip.weights, group[cells], sums.group_weight[across])
        _add_likelihood(work, tiles.values[first:last], likelihood)
        gemm(True, design[top : top + TILE], score, 1, sums.gradient[across])
        if exact:
            gemm(True, basis[top : top + TILE], weight, 1, sums.curvature[across])


@kernel
def profile_pass(
    tiles: Tiles,
    band: int,
    predictor: TiledPredictor,
    pseudo: TiledPredictor,
    out: Array,
    information: Array,
    work: Array,
    other: Array,
) -> None:
    """Put log(1 + r/π) for one band of cells in `out`, and add their Fisher weights to `information`."""
    n_across = len(predictor.genes)
    for tile in range(band * n_across, (band + 1) * n_across):
        _, across, eta, _ = _predict(predictor, tile, work)
        _predict(pseudo, tile, other)
        sigma2 = predictor.sigma2[across, 0]
        for row in range(len(eta)):
            fishers = zeros(work, LANES)
            for left in range(0, TILE, LANES):
                at = row * TILE + left
                log_mean = max(min(load(work, at, LANES), _HIGHEST), _LOWEST)
                mean = exp2(log_mean)
                shrink = 1 / (load(sigma2, left, LANES) * mean + 1)
                fishers += mean * shrink
                store(work, at, exp2(max(min(log_mean - load(other, at, LANES), 60), -60)) * shrink)
            information[row] += total(fishers)
        for at in range(index(tiles.starts[BINS * tile]), index(tiles.starts[BINS * tile + BINS])):
            place = tiles.places[at]
            work[place] *= np.float32(1) + sigma2[place % TILE] * tiles.values[at]
        for row in range(len(eta)):
            for left in range(0, TILE, LANES):
                ratio = load(work, row * TILE + left, LANES)
                n, scale = octave(ratio + 1)
                logarithm = (n + log2_1p(ratio * scale + (scale - 1))) * math.log(2)
                store(out, (row * n_across + across) * TILE + left, logarithm)


@helper
def _predict(predictor: TiledPredictor, tile: int, work: Array) -> tuple[int, int, Array, Array]:
    """Put a tile's η in the workspace. Returns the tile's place, and where its scores and weights will be."""
    down, across = divmod(tile, len(predictor.genes))
    top, offsets = down * TILE, predictor.batch_offsets[across]
    height = min(TILE, len(predictor.cells) - top)
    eta = work[:_AREA].reshape(TILE, TILE)[:height]
    gemm(False, predictor.cells[top : top + height], predictor.genes[across], 0, eta)
    for row in range(height if len(offsets) else 0):
        own = load(offsets, predictor.batch[index(top + row)] * TILE, TILE)
        store(work, row * TILE, load(work, row * TILE, TILE) + own)
    return top, across, eta, work[_WEIGHTS:_GATHERED].reshape(TILE, TILE)[:height]


@helper
def _lay_out(tiles: Tiles, tile: int, top: int, height: int, keep_weights: bool, work: Array) -> _Strip:
    """Scatter a strip's ordinary counts among zeros, and set aside the η of its large ones."""
    starts, places, counts = tiles.starts[BINS * tile + 2 * top // STRIP :], tiles.places, tiles.values
    first, large, last = starts[0], starts[1], starts[2]
    for at in range(index(first), index(large)):
        work[index(_COUNTS - top * TILE) + places[at]] = counts[at]
    for at in range(last, 2 * last - first, 16):  # the next strip's, at a guess
        prefetch(counts, at)
        prefetch(places, at)
    for at in range(large, last):
        work[_ASIDE + places[at] % _STRIP_AREA], work[places[at]] = work[places[at]], _LOWEST
    return _Strip(top, min(STRIP, height - top), _WEIGHTS + top * TILE * keep_weights, first, large, last)


@helper
def _entries(work: Array, strip: _Strip, at: int, sigma2: Any) -> tuple[Any, ...]:
    """Turn a vector of a strip's η and counts into scores and weights. Returns m, s and yη."""
    in_tile = strip.top * TILE + at
    eta, count = min(load(work, in_tile, LANES), _HIGHEST), load(work, _COUNTS + at, LANES)
    mean = exp2(max(eta, _LOWEST))
    shrink = 1 / (sigma2 * mean + 1)
    fisher = mean * shrink
    score = count * shrink - fisher
    store(work, in_tile, score)
    store(work, strip.weights + at, fisher * (sigma2 * score + 1))
    store(work, _COUNTS + at, zeros(work, LANES))
    return mean, shrink, count * eta


@helper
def _entries_with_likelihood(work: Array, strip: _Strip, sigma2s: Array) -> None:
    """Also keep s, add up yη, ms and m, and multiply up 1 + σ²m as 2ⁿ(1 + rest), to lose no small σ²m."""
    for left in range(0, TILE, LANES):
        sigma2, rest = load(sigma2s, left, LANES), load(work, _REST + left, LANES)
        octaves, fishers = load(work, _LOG_INFLATION + left, LANES), load(work, _FISHER + left, LANES)
        terms, means = load(work, _COUNT_TERM + left, LANES), load(work, _MEAN + left, LANES)
        for row in range(strip.height):
            mean, shrink, term = _entries(work, strip, row * TILE + left, sigma2)
            store(work, _SHRINKS + row * TILE + left, shrink)
            fishers, terms, means = fishers + mean * shrink, terms + term, means + mean
            rest = rest * (sigma2 * mean + 1) + sigma2 * mean
            if (strip.height - row) % 2:
                n, scale = octave(rest + 1)
                octaves, rest = octaves + n, rest * scale + (scale - 1)
        store(work, _REST + left, rest)
        store(work, _LOG_INFLATION + left, octaves)
        store(work, _FISHER + left, fishers)
        store(work, _MEAN + left, means)
        store(work, _COUNT_TERM + left, terms)


@helper
def _large_entry(work: Array, strip: _Strip, place: Any, count: float, sigma2s: Array) -> tuple[Any, ...]:
    """`_entries` for one large count, in double precision. Returns η, log(1 + σ²m), ms and m."""
    eta = np.float64(min(work[_ASIDE + place % _STRIP_AREA], _HIGHEST))
    mean, sigma2 = math.exp(eta * math.log(2)), np.float64(sigma2s[place % TILE])
    shrink = 1 / (1 + sigma2 * mean)
    work[place] = (count - mean) * shrink
    work[strip.weights + place % _STRIP_AREA] = mean * shrink**2 * (1 + sigma2 * count)
    return eta, math.log1p(sigma2 * mean) / math.log(2), mean * shrink, mean


@helper
def _add_by_level(work: Array, first: int, levels: Array, totals: Array) -> None:
    """Add each row of a strip to its cell's row of `totals`, if that has any."""
    for row in range(len(levels) if len(totals) else 0):
        to = levels[index(row)] * TILE
        store(totals, to, load(totals, to, TILE) + load(work, first + row * TILE, TILE))


@helper
def _add_likelihood(work: Array, counts: Array, likelihood: Array) -> None:
    """Finish a tile's four sums from the s that were gathered at its `counts`, and move them out."""
    term = zeros(work, LANES)
    store(work, _GATHERED + len(counts), term + 1)  # whatever lies beyond the counts is multiplied by log 1
    for at in range(0, len(counts), LANES):
        shrink = load(work, _GATHERED + at, LANES)
        n, scale = octave(shrink)
        term += load(counts, at, LANES) * (n + log2_1p(shrink * scale - 1))
    store(work, _COUNT_TERM, load(work, _COUNT_TERM, LANES) + term)
    for gene in range(0, TILE, LANES):
        whole = load(work, _LOG_INFLATION + gene, LANES) + log2_1p(load(work, _REST + gene, LANES))
        store(work, _LOG_INFLATION + gene, whole)
    for kind in range(4):
        for gene in range(TILE):
            likelihood[kind, gene] += work[index(_COUNT_TERM + kind * TILE + gene)]
    for at in range(_COUNT_TERM, WORKSPACE, LANES):
        store(work, at, zeros(work, LANES))
