"""`PlainCounts`, method for method, on tiles in single precision: the way in to the kernels and back."""

from collections.abc import Iterator
from threading import Lock
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from wsvd_cli.engine.simd.vectors import aligned, from_panels, to_panels
from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.models.counts.likelihood.kernels import (
    WORKSPACE,
    TiledPredictor,
    TiledSums,
    cell_pass,
    gene_pass,
    profile_pass,
)
from wsvd_cli.models.counts.likelihood.parameters import GeneDerivatives, Genes, Predictor
from wsvd_cli.models.counts.likelihood.tiles import TILE, Tiles, sort_into_tiles

_LN2 = np.log(2)


class TiledCounts(Tiles):
    """Tiles, with the likelihood's derivatives on them."""

    @classmethod
    def of(cls, rows: Rows, position: Array) -> Self:
        return cls(*sort_into_tiles(rows, position, int(position.max()) + 1))

    def cell_derivatives(self, predictor: Predictor, basis: Array) -> tuple[Array, Array]:
        design, basis = predictor.genes.design_for_cells, _single(basis)
        gradient, curvature = (aligned(self.n_cells, max(part.shape[1], 1)) for part in (design, basis))
        cell_pass(self, _tiled(predictor), design, basis, gradient, curvature, aligned(WORKSPACE))
        return gradient, curvature

    def gene_derivatives(
        self, predictor: Predictor, design: Array, basis: Array, group: Array, n_groups: int
    ) -> GeneDerivatives:
        tiled, design, basis = _tiled(predictor), _single(design), _single(basis)
        n_across, n_levels, _ = tiled.batch_offsets.shape
        sums = TiledSums(
            gradient=aligned(n_across, design.shape[1], TILE),
            curvature=aligned(n_across, basis.shape[1], TILE),
            likelihood=np.zeros((n_across, 4, TILE)),
            batch_score=aligned(n_across, n_levels, TILE),
            batch_weight=aligned(n_across, n_levels, TILE),
            group_weight=aligned(n_across, n_groups, TILE),
        )
        gene_pass(self, tiled, design, basis, group.astype(np.int32), sums, aligned(WORKSPACE))
        found = TiledSums(*(from_panels(part, self.n_genes) for part in sums))
        _, log_inflation, fisher_weight, fitted_total = found.likelihood
        return GeneDerivatives(
            count_term=_LN2 * sums.likelihood[:, 0].sum(),  # the padding holds some of it too
            log_inflation=_LN2 * log_inflation,
            fisher_weight=fisher_weight,
            fitted_total=fitted_total,
            gradient=found.gradient.T,
            curvature=found.curvature.T,
            batch_score=found.batch_score,
            batch_weight=found.batch_weight,
            group_weight=found.group_weight,
        )

    def profiles(self, predictor: Predictor, pseudo: Predictor) -> Iterator[tuple[Array, Array]]:
        both, out = (_tiled(predictor), _tiled(pseudo)), aligned(TILE, self.n_across * TILE)
        work = aligned(WORKSPACE), aligned(WORKSPACE)
        for band, top in enumerate(range(0, self.n_cells, TILE)):
            information = np.zeros(min(TILE, self.n_cells - top), np.float32)
            profile_pass(self, band, *both, out, information, *work)
            yield out[: len(information), : self.n_genes], information


class _Panels(NamedTuple):
    """`Genes` as tiles × anything × `TILE`, to base 2, padded with genes whose mean is nil."""

    rows: Array
    batch_offsets: Array
    sigma2: Array

    @classmethod
    def of(cls, genes: Genes) -> _Panels:
        rows = np.pad(genes.rows, ((0, -len(genes.sigma2) % TILE), (0, 0)))
        rows[len(genes.sigma2) :, 0] = -100
        parts = rows.T / _LN2, genes.batch_offsets / _LN2, genes.sigma2[None]
        return cls(*(to_panels(part, TILE) for part in parts))


_panels: WeakKeyDictionary[Genes, _Panels] = WeakKeyDictionary()  # made once for all the blocks of a sweep
_panels_lock = Lock()


def _single(matrix: Array) -> Array:
    """As the kernels' products need it: they check neither the type nor the order."""
    return np.ascontiguousarray(matrix, np.float32)


def _tiled(predictor: Predictor) -> TiledPredictor:
    with _panels_lock:
        if predictor.genes not in _panels:
            _panels[predictor.genes] = _Panels.of(predictor.genes)
        rows, offsets, sigma2 = _panels[predictor.genes]
    if len(predictor.levels) < offsets.shape[1]:
        offsets = offsets.take(predictor.levels, axis=1)
    return TiledPredictor(_single(predictor.cell_rows), predictor.batch, rows, offsets, sigma2)
