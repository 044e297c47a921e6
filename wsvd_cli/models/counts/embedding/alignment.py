"""What each batch adds to its cells' coordinates: one shift for all, and a further one in each state.

1. States are first found along the directions in which cells of one batch differ most. Those are biology,
   so cells of a type share their states however far their batches lie apart in other directions. Each round
   then gives the weaker directions more say.
2. A batch is shifted only in the states where it is present. Nothing pushes it into the others, so a type
   that it lacks stays apart.
3. A state's shift is held back along the directions in which the cells around it vary, since there a
   different mix of cells would look just the same. It is held back further if the genes show no batch effect.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.geometry import (
    Sphere,
    closeness,
    count_states,
    k_means,
    means,
    members,
    power,
    softmax,
    within,
)

_EXPONENTS = (0.5, 0.5, 0.25, 0.25, 0, 0, -0.125, -0.125)  # of the covariance within batches, by round
_BANDWIDTH = 0.2  # of a state, as a share of its cells' mean squared distance from its centre
_FEW_CELLS = 3.0  # so many earn a batch half of its shift in a state
_SCARCE = 0.03  # as does this share of the abundance that the state has in the batch where it is commonest
_COMPOSITION = 0.0075  # the variance of a difference in mix, as a share of the variance among the cells
_REASSIGNMENTS = 3
_INFORMED, _MEDIAN_SQUARE = 5.0, 0.455  # the information from which an offset is about normal; χ²'s median


@dataclass(frozen=True)
class Alignment:
    """The states, on a sphere of their own, and each batch's shifts."""

    sphere: Sphere
    centres: Array
    bandwidth: float
    common: Array  # batches × coordinates
    by_state: Array  # batches × states × coordinates
    real_share: float  # of the differences between the batches

    @classmethod
    def fit(cls, points: Array, batch: Array, n_batches: int, real_share: float = 1.0) -> Self:
        """The batches meet in the middle."""
        order = np.argsort(batch, kind="stable")
        points, batch = points[order], batch[order]
        parts, in_batch = _runs(batch, n_batches), members(batch, n_batches)
        aligned, common = points, np.zeros((n_batches, points.shape[1]), np.float32)
        for exponent in _EXPONENTS:
            covariance = within(aligned, in_batch)
            sphere = Sphere.of(aligned, power(covariance, exponent))
            places = sphere(aligned)
            groups = k_means(places, count_states(len(points)), steps=3)
            centres, bandwidth = means(places, groups), _BANDWIDTH * float(np.trace(within(places, groups)))
            shares = softmax(closeness(places, centres) / (bandwidth + 1e-9))

            sizes = in_batch.T @ shares + 1e-6
            seen = np.array([shares[part].T @ points[part] for part in parts]) / sizes[..., None]
            presence, say = _presence(sizes)
            nearness = _nearness(aligned, shares, groups)
            evidence = presence * (1 - say) / nearness.sum(axis=1)  # a type counts once, whatever its size
            common, by_state = _shifts(seen, say, evidence, common)
            common = _beyond_chance(common, covariance, sizes.sum(axis=1))
            around = _local_covariance(points - common[batch], groups, parts, nearness**2)
            noise = _sampling_variance((in_batch.T @ shares**2) / sizes**2, say, around)
            by_state = _held_back(by_state, around / real_share**2, noise, evidence)
            by_state = _with_neighbours(by_state, presence, nearness)
            aligned = points - common[batch] - _blended(shares, by_state, parts)
        return cls(sphere, centres, bandwidth + 1e-9, common, by_state, real_share)

    def shift(self, points: Array, batch: Array) -> Array:
        """What to take from each cell. It depends on the cell's states, which depend on it in turn."""
        order = np.argsort(batch, kind="stable")
        parts, common = _runs(batch[order], len(self.common)), self.common[batch[order]]
        shift, points = common, points[order]
        for _ in range(_REASSIGNMENTS):
            shares = softmax(closeness(self.sphere(points - shift), self.centres) / self.bandwidth)
            shift = common + _blended(shares, self.by_state, parts)
        return shift[np.argsort(order)]


def share_beyond_chance(own_offsets: Array, sizes: Array, weight: Array) -> float:
    """How much of the offsets' variance is not sampling noise, in the batch where that is most.

    A real batch effect shows in most genes, and a different mix of cells in few. So this takes the median
    gene, and the part of its offset that no change of the factors could imitate.
    """
    squares = np.square(own_offsets - sizes @ own_offsets / sizes.sum())
    information = np.outer(sizes * sizes.sum() / np.maximum(sizes.sum() - sizes, 1), weight)
    scores = (row[kept] for row, kept in zip(squares * information, information > _INFORMED, strict=True))
    medians = [np.median(score) for score in scores if len(score)]
    return float(max(1 - _MEDIAN_SQUARE / (max(medians, default=np.inf) + 1e-9), 0.01))


def _runs(batch: Array, n_batches: int) -> list[slice]:
    """Each batch's rows, for sorted `batch`."""
    ends = np.searchsorted(batch, np.arange(n_batches + 1)).tolist()
    return [slice(*pair) for pair in pairwise(ends)]


def _blended(shares: Array, by_state: Array, parts: list[slice]) -> Array:
    return np.vstack(
        [shares[part] @ own for part, own in zip(parts, by_state, strict=True) if part.stop > part.start]
    )


def _presence(sizes: Array) -> tuple[Array, Array]:
    """Batches × states: how surely the batch has the state, and its say in where the state lies."""
    totals, enough = sizes.sum(axis=1, keepdims=True), sizes / (sizes + _FEW_CELLS)
    abundance = sizes / (totals + _FEW_CELLS)
    presence = enough / (1 + (_SCARCE * abundance.max(axis=0) / (abundance + 1e-12)) ** 2)
    say = presence * np.sqrt(totals) + 1e-20
    return presence, say / say.sum(axis=0)


def _nearness(points: Array, shares: Array, groups: Array) -> Array:
    """States × states: near 1 for those that are parts of one type."""
    centres = means(points, shares)
    distances = np.square(centres[:, None] - centres).sum(axis=2)
    return np.exp(-np.minimum(distances / (2 * float(np.trace(within(points, groups))) + 1e-20), 12))


def _shifts(seen: Array, say: Array, evidence: Array, common: Array) -> tuple[Array, Array]:
    """Split each batch's distance from each state into a part that its states share, and the rest."""
    for _ in range(5):
        rest = seen - common[:, None]
        rest -= np.einsum("bs,bsk->sk", say, rest)
        step = np.vecmat(evidence, rest) / (evidence.sum(axis=1, keepdims=True) + 0.01)
        common = common + step
    return common, rest - step[:, None]


def _with_neighbours(by_state: Array, presence: Array, nearness: Array) -> Array:
    """As far as a batch is not surely in a state, it takes the shift that it has in the states around."""
    own = by_state * presence[..., None]
    others = nearness - np.eye(len(nearness), dtype=nearness.dtype)
    nearby = others @ own / (presence @ others + 1)[..., None]
    return own + (1 - presence[..., None]) * nearby


def _beyond_chance(common: Array, covariance: Array, sizes: Array) -> Array:
    """Shrink the shifts of batches so small that their few cells could lie there by chance, and drift."""
    variances, axes = np.linalg.eigh(covariance)
    chance = variances.clip(0) / (sizes[:, None] + 1)
    size = np.square(common).mean() + 1e-12
    return ((common @ axes * (size / (size + chance))) @ axes.T).astype(np.float32)


def _local_covariance(points: Array, groups: Array, parts: list[slice], nearness: Array) -> Array:
    """For each state, the covariance within batches of the cells in and around it."""
    points = points - points.mean(axis=0)
    inside = [np.flatnonzero(share > 1e-4) for share in groups.T]
    second = np.array(
        [(points[rows].T * share[rows]) @ points[rows] for rows, share in zip(inside, groups.T, strict=True)]
    )
    first = (nearness @ np.array([groups[part].T @ points[part] for part in parts])).swapaxes(0, 1)
    sizes = nearness @ np.array([groups[part].sum(axis=0) for part in parts]).T + 1e-6
    scatter = np.tensordot(nearness, second, 1) - (first / sizes[..., None]).mT @ first
    return scatter / sizes.sum(axis=1)[:, None, None]


def _sampling_variance(own: Array, say: Array, around: Array) -> Array:
    """The squared shift that chance alone gives, like `by_state`. `own` is 1 over the number of cells."""
    own = np.where(own > 0, np.minimum(own, 1), 1)
    return (own * (1 - 2 * say) + (own * say**2).sum(axis=0))[..., None] * np.einsum("skk->sk", around)


def _held_back(by_state: Array, around: Array, noise: Array, evidence: Array) -> Array:
    """Keep the part of each shift that is too large for chance, or for a difference in mix."""
    excess = np.tensordot(evidence, by_state**2 - noise)  # by axis, or the noisy ones would hide the others'
    size = excess.clip(0).sum() / (evidence.sum() + 1e-9) + 1e-12
    values, vectors = np.linalg.eigh(around.astype(np.float64) * (_COMPOSITION * by_state.shape[2] / size))
    kept = ((vectors / (1 + values[:, None] ** 2)) @ vectors.mT).astype(np.float32)
    return np.ascontiguousarray((by_state.swapaxes(0, 1) @ kept).swapaxes(0, 1))
