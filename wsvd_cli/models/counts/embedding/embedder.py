"""The map from a cell's counts and factors to its place in the embedding: learning it, and applying it.

1. The cell's profile gives coordinates. What the factors' Gaussian prior shrank is put back.
2. Its batch's shift is taken out.
3. The mixture of states shrinks the rest, as far as the cell's noise calls for.
4. Directions are scaled by their variance within states and between batches, to the power −¼, lengths are
   drawn in, and the result is turned onto its principal axes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner, Sums
from wsvd_cli.models.axes import PerGene
from wsvd_cli.models.counts.embedding import profiles
from wsvd_cli.models.counts.embedding.alignment import Alignment, share_beyond_chance
from wsvd_cli.models.counts.embedding.states import States
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.geometry import (
    Sphere,
    count_states,
    k_means,
    power,
    sample_cells,
    within,
)

_SAMPLE = 8192  # cells that the axes and the states are learnt from
_ALIGNED, _ALIGNED_PER_BATCH = 12_000, 200
_DEEPEST = 50  # times the median depth: a cell beyond it must not set the others' pseudo-counts
_ANCHORS = 4096
_TASK = 2048  # cells


class Measured(NamedTuple):
    """Some cells' coordinates, and the sum of each one's Fisher weights."""

    coordinates: Array
    information: Array

    @classmethod
    def of(cls, sums: Sums) -> Self:
        return cls(np.concatenate(sums["coordinates"]), np.concatenate(sums["information"]) + 1e-3)

    def rows(self, rows: Array | slice) -> Measured:
        return Measured(self.coordinates[rows], self.information[rows])

    def unshrink(self, runner: Runner, factors: Array, matrix: Array) -> None:
        """Put back what the factors' prior took."""
        points, information = self
        fill(runner, points, lambda rows: points[rows] + factors[rows] @ matrix / information[rows, None])


@dataclass(frozen=True, kw_only=True)
class Embedder:
    """All that places a cell. The genes' arrays stay whole, so that genes which are lost can be predicted."""

    row: PerGene  # of a fitted gene, in the next five
    intercept: Array
    loadings: Array
    mean: Array  # which sets the pseudo-count
    weight: Array  # the Fisher weight, in a mean cell
    axes: Array
    total: float  # their count in a mean cell

    unshrink: Array  # the factors times this, over the information, is what their prior took
    alignment: Alignment | None = None
    anchors: Array  # some cells' aligned coordinates, for new batches to be aligned to
    anchor_information: Array
    noise_root: Array  # the covariance of the coordinates' noise is its square, over the information
    states: States
    sphere: Sphere
    origin: Array
    rotation: Array

    def embed(self, runner: Runner, aligned: Measured) -> Array:
        """Steps 3 and 4."""
        posterior = _posterior(aligned, self.noise_root, self.states)
        embedding = np.empty((len(aligned.information), self.rotation.shape[1]), np.float32)
        return fill(
            runner, embedding, lambda rows: (self.sphere(posterior(rows)) - self.origin) @ self.rotation
        )


@dataclass(frozen=True)
class Embedded:
    """The map, and what it makes of the cells that it was learnt from."""

    embedder: Embedder
    embedding: Array
    axes: Array  # fitted genes × columns
    variance: Array
    corrected_factors: Array | None  # the factors without the batches' effects


def learn(
    problem: Problem, genes: Genes, cell_params: Array, weight: Array, ridge: Array, used: Array, width: int
) -> Embedded:
    """Embed the problem's cells in at most `width` columns. `used` marks its genes among the input's."""
    runner, batch = problem.runner, problem.inputs.batch
    sample, factors = sample_cells(batch, _SAMPLE), cell_params[FACTORS]
    mix, own_offsets = profiles.split_offsets(genes, weight)
    mean = _typical_mean(problem)
    real = share_beyond_chance(own_offsets, np.bincount(batch, minlength=len(mix)), weight) if len(mix) else 1
    profiler = profiles.Profiler.of(genes, mean, real * own_offsets)
    axes, cells = _measure(problem, sample, cell_params, profiler)

    uncentred = factors + mix.astype(np.float32)[batch] if len(mix) else factors
    slopes, own = _regress(cells.coordinates[sample], uncentred[sample])
    factor_noise = _factor_noise(genes.loadings, weight)
    unshrink = (ridge[:, None] * factor_noise @ slopes).astype(np.float32)
    cells.unshrink(runner, factors, unshrink)

    alignment, between, corrected = None, np.zeros((), np.float32), None
    if problem.inputs.n_batches > 1:
        chosen = sample_to_align(batch, _ALIGNED)
        alignment = Alignment.fit(cells.coordinates[chosen], batch[chosen], problem.inputs.n_batches, real)
        shift = shifts(runner, alignment, cells.coordinates, batch)
        cells.coordinates[:] -= shift
        between = np.cov(shift[sample].T)
        corrected = uncentred
        corrected -= shift @ np.linalg.pinv(slopes, 1e-4).astype(np.float32)
        del shift

    points, information = some = cells.rows(sample)
    noise_root, states = _fit_states(runner, some, slopes.T @ factor_noise @ slopes, own)
    places = fill(runner, cells.coordinates, _posterior(cells, noise_root, states))
    sphere = Sphere.of(places[sample], power(noise_root @ states.pooled @ noise_root + 4 * between, -0.25))
    fill(runner, places, lambda rows: sphere(places[rows]))
    origin = places.mean(axis=0, dtype=np.float64).astype(np.float32)
    places -= origin
    rotation, gene_axes, variance = _principal(places, sample, axes, points, width, sphere.radius)
    anchors = sample_cells(batch[sample], _ANCHORS)
    embedder = Embedder(
        row=np.cumsum(used) - 1,
        intercept=genes.effects[:, 0],
        loadings=genes.loadings.astype(np.float32),
        mean=mean,
        total=float(problem.mean.sum()),
        weight=weight,
        axes=axes,
        unshrink=unshrink,
        alignment=alignment,
        anchors=points[anchors],
        anchor_information=information[anchors],
        noise_root=noise_root,
        states=states,
        sphere=sphere,
        origin=origin,
        rotation=rotation,
    )
    return Embedded(embedder, places @ rotation, gene_axes, variance, corrected)


def fill(runner: Runner, out: Array, values: Callable[[slice], Array]) -> Array:
    """Set each run of `out`'s rows to its `values`, which may read that run. No second such array is made."""
    runs = [slice(top, top + _TASK) for top in range(0, len(out), _TASK)]
    for rows, found in zip(runs, runner.map(values, runs), strict=True):
        out[rows] = found
    return out


def batch_mix(genes: Genes, weight: Array, factors: Array, batch: Array, to_embedding: Array) -> Array:
    """For an embedding that is linear in the factors: each batch's mean factors, less its own effect."""
    mix, chosen = profiles.split_offsets(genes, weight)[0], sample_to_align(batch, _ALIGNED)
    points = ((factors[chosen] + mix[batch[chosen]]) @ to_embedding).astype(np.float32)
    mix -= Alignment.fit(points, batch[chosen], len(mix)).common @ np.linalg.pinv(to_embedding, 1e-6)
    return (mix - np.bincount(batch, minlength=len(mix)) @ mix / len(batch)).astype(np.float32)


def sample_to_align(batch: Array, least: int) -> Array:
    """Cells enough for each batch's shifts."""
    return sample_cells(batch, max(least, _ALIGNED_PER_BATCH * int(batch.max() + 1)))


def shifts(runner: Runner, alignment: Alignment, points: Array, batch: Array) -> Array:
    """`Alignment.shift` for any number of cells. They go batch by batch, so that each task meets few."""
    order, shift = np.argsort(batch, kind="stable"), np.empty_like(points)
    tasks = [order[top : top + _TASK] for top in range(0, len(order), _TASK)]
    for rows, found in zip(
        tasks, runner.map(lambda rows: alignment.shift(points[rows], batch[rows]), tasks), strict=True
    ):
        shift[rows] = found
    return shift


def _typical_mean(problem: Problem) -> Array:
    """The genes' means, raised as far as a few absurdly deep cells have lowered all the others' offsets."""
    depth = np.exp(problem.inputs.offset)
    return problem.mean / np.minimum(depth, _DEEPEST * np.median(depth)).mean() ** 2


def _measure(
    problem: Problem, sample: Array, cell_params: Array, profiler: profiles.Profiler
) -> tuple[Array, Measured]:
    """The axes of the sample's profiles, and every cell on them."""
    runner, part = problem.runner, problem if len(sample) == problem.n_cells else problem.rows(sample)
    axes = profiles.principal_axes(runner, part.blocks, cell_params[sample], profiler)
    state = runner.split(problem.blocks, cell_params)
    return axes, Measured.of(runner.sweep(problem.blocks, profiles.measure, (profiler, axes), state)[1])


def _fit_states(runner: Runner, cells: Measured, from_factors: Array, own: Array) -> tuple[Array, States]:
    """The root of the noise, and the states. What varies of the `own` deviations within a state is noise."""
    points, information = cells
    shares = k_means(points @ power(np.cov(points.T), -0.2), count_states(len(points)), steps=6)
    noise_root = power(from_factors + within(own, shares) * np.median(information), 0.5)
    return noise_root, States.fit(runner, points @ np.linalg.inv(noise_root), information, shares)


def _regress(coordinates: Array, factors: Array) -> tuple[Array, Array]:
    """The coordinates' slopes on the factors, and what the factors leave of them."""
    coordinates, factors = (part - part.mean(axis=0, dtype=np.float64) for part in (coordinates, factors))
    slopes = np.linalg.solve(factors.T @ factors + np.eye(factors.shape[1]), factors.T @ coordinates)
    return slopes, coordinates - factors @ slopes


def _factor_noise(loadings: Array, weight: Array) -> Array:
    """The covariance of the factors that the likelihood alone would give a cell of information 1.

    A factor that the counts hardly inform is taken as known a little, or its noise would drown the others.
    """
    centred = loadings - weight @ loadings / weight.sum()
    return np.linalg.inv((centred.T * weight) @ centred + 0.1 * np.eye(loadings.shape[1])) * weight.sum()


def _posterior(cells: Measured, noise_root: Array, states: States) -> Callable[[slice], Array]:
    """What gives a run of the cells their posterior means."""
    (points, information), whiten = cells, np.linalg.inv(noise_root)
    return lambda rows: states.posterior_mean(points[rows] @ whiten, information[rows]) @ noise_root


def _principal(
    places: Array, sample: Array, axes: Array, coordinates: Array, width: int, radius: float
) -> tuple[Array, Array, Array]:
    """The turn onto the leading principal axes, the genes that rise along each, and their variances."""
    runs = (places[top : top + _SAMPLE].astype(np.float64) for top in range(0, len(places), _SAMPLE))
    variance, turn = np.linalg.eigh(sum(run.T @ run for run in runs) / (len(places) - 1))
    variance, turn = variance[::-1][:width].clip(0), turn[:, ::-1][:, :width]
    basis, triangle = np.linalg.qr(
        axes @ ((coordinates - coordinates.mean(axis=0)).T @ (places[sample] @ turn))
    )
    signs = np.sign(basis[np.abs(basis).argmax(axis=0), np.arange(basis.shape[1])])
    turn = turn * signs * np.where(np.diag(triangle) < 0, -1, 1)
    return (turn * radius).astype(np.float32), basis * signs, variance * radius**2
