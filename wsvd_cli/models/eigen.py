"""The leading eigenpairs of a symmetric operator, by block Krylov iteration with restarts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array

_SPARE = 10  # directions beyond those wanted, which speed up the last of them
_MAX_BLOCKS = 6  # the basis is cut back to half when it would outgrow this
_WHOLE_BELOW = 200  # so few dimensions are solved exactly, in one pass
_EDGE_MARGIN = 3.0  # Tracy-Widom scales, which noise passes about once in 500 times

type Operator = Callable[[Array], Array]
"""A positive semidefinite matrix times some columns."""


def width_for(rank: int, lanes: int = 8) -> int:
    """How many directions a pass should carry: `rank`, and spare ones to fill vectors of `lanes`."""
    return -(-(rank + _SPARE) // lanes) * lanes


def tracy_widom(n_cells: int, n_genes: int) -> float:
    """The scale on which the largest eigenvalue of noise varies, relative to the edge."""
    return float((n_cells**-0.5 + n_genes**-0.5) ** (1 / 3) / (n_cells**0.5 + n_genes**0.5))


def noise_edge(n_cells: int, n_genes: int) -> float:
    """Just past the Marchenko-Pastur edge: where the eigenvalues of noise of variance 1 end."""
    return (n_cells**0.5 + n_genes**0.5) ** 2 * (1 + _EDGE_MARGIN * tracy_widom(n_cells, n_genes))


@dataclass(frozen=True)
class Spectrum:
    """The best approximations to the eigenpairs within a subspace, largest first."""

    operator: Operator
    width: int  # how many directions each pass adds
    basis: Array  # orthonormal
    images: Array  # the operator times `basis`
    projected: Array  # basis' images

    @classmethod
    def begin(cls, operator: Operator, size: int, width: int, seed: int, dtype: type = np.float64) -> Self:
        """From random directions, or from all `size` of them if they are few."""
        if size <= max(_WHOLE_BELOW, (_MAX_BLOCKS + 1) * width):
            basis: Array = np.eye(size, dtype=dtype)
        else:
            basis = orthonormal(np.random.default_rng(seed).normal(size=(size, width)).astype(dtype))
        return cls.within(operator, basis, width)

    @classmethod
    def within(cls, operator: Operator, basis: Array, width: int) -> Self:
        """From the directions of an orthonormal `basis`."""
        images = operator(basis).astype(basis.dtype, copy=False)
        return cls(operator, width, basis, images, (basis.T @ images).astype(np.float64))

    @property
    def exact(self) -> bool:
        """Whether the subspace is the whole space."""
        return len(self.projected) == len(self.basis)

    @property
    def values(self) -> Array:
        return self._ritz[0]

    def vectors(self, rank: int) -> Array:
        return self.basis @ self._ritz[1][:, :rank]

    def residual_norms(self, rank: int) -> Array:
        """‖Ax − λx‖ for the first `rank` pairs. `rank` is at most `width`."""
        return np.linalg.norm(self._residuals[:, :rank], axis=0)

    def error(self, rank: int) -> float:
        """Those norms relative to their eigenvalues: the root mean square."""
        values = np.maximum(self.values[:rank], 1e-8 * self.values[0])
        return float(np.sqrt(np.mean(np.square(self.residual_norms(rank) / values))))

    def extended(self, width: int | None = None) -> Self:
        """Add the residuals of the first `width` pairs to the subspace. No eigenvalue that is kept falls."""
        if self.exact:
            return self
        old = self._cut_back() if len(self.projected) >= _MAX_BLOCKS * self.width else self
        fresh = _orthonormal_to(old.basis, self._residuals[:, :width])
        images = self.operator(fresh).astype(fresh.dtype, copy=False)
        mixed = old.basis.T @ images
        return replace(
            self,
            basis=np.hstack([old.basis, fresh]),
            images=np.hstack([old.images, images]),
            projected=np.block([[old.projected, mixed], [mixed.T, fresh.T @ images]]),
        )

    @cached_property
    def _ritz(self) -> tuple[Array, Array]:
        values, turn = np.linalg.eigh((self.projected + self.projected.T) / 2)
        return np.maximum(values[::-1], 0), np.ascontiguousarray(turn[:, ::-1], self.basis.dtype)

    @cached_property
    def _residuals(self) -> Array:
        values, turn = (part[..., : self.width] for part in self._ritz)
        return self.images @ turn - self.basis @ (turn * values.astype(turn.dtype))

    def _cut_back(self) -> Self:
        values, turn = (part[..., : _MAX_BLOCKS // 2 * self.width] for part in self._ritz)
        return replace(self, basis=self.basis @ turn, images=self.images @ turn, projected=np.diag(values))


def orthonormal(columns: Array) -> Array:
    """The Q of a QR. Two rounds by Cholesky are far quicker, but dependent columns need reflections."""
    found = columns
    for _ in range(2):
        gram = (found.T @ found).astype(np.float64)
        lengths = np.sqrt(np.diag(gram)) + np.finfo(columns.dtype).tiny ** 0.5
        gram /= np.outer(lengths, lengths)
        if not np.linalg.eigvalsh(gram)[0] > 1000 * np.finfo(columns.dtype).eps:
            return np.linalg.qr(columns).Q
        found = found @ (np.linalg.inv(np.linalg.cholesky(gram)) / lengths).T.astype(columns.dtype)
    return found


def _orthonormal_to(basis: Array, fresh: Array) -> Array:
    """Orthonormal columns that extend `basis` to span `fresh`."""
    overlap = basis.T @ fresh
    for _ in range(2):  # once is not enough for residuals that are mostly rounding error
        fresh = orthonormal(fresh - basis @ overlap)
        overlap = basis.T @ fresh
        if np.abs(overlap).max() < 100 * np.finfo(basis.dtype).eps:
            return fresh
    return np.linalg.qr(np.hstack([basis, fresh])).Q[:, basis.shape[1] :]  # a residual of 0 has no direction
