"""Run a command with a library in place of some of our code: `stand_ins.py PART COMMAND ...`.

Each stand-in does the job for well-behaved data, and no more. PART "ours" replaces nothing.
"""

import os
import sys
from contextlib import contextmanager
from functools import partial
from itertools import batched, repeat
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command would set it, before numpy loads

import numpy as np

from wsvd_cli.__main__ import main
from wsvd_cli.engine.jit import kernel
from wsvd_cli.engine.source import Array

RUN = 64  # cells at a time, so that their arrays stay in cache


@kernel
def _derivatives(y: Array, mean: Array, sigma2: Array, score: Array, weight: Array, fisher: Array) -> None:
    """A loop for the compiler to vectorise. `mean` becomes σ²m."""
    one = np.float32(1)
    for cell in range(mean.shape[0]):
        for gene in range(mean.shape[1]):
            m = mean[cell, gene]
            shrink = one / (one + sigma2[gene] * m)
            found = (y[cell, gene] - m) * shrink
            score[cell, gene], weight[cell, gene] = found, m * shrink * (one + sigma2[gene] * found)
            mean[cell, gene] = sigma2[gene] * m
            fisher[gene] += m * shrink


def vectors() -> None:
    """Single precision, numpy's own vectorised exp and log, and BLAS. The start keeps our sparse loops."""
    from wsvd_cli.models.counts.likelihood import block
    from wsvd_cli.models.counts.likelihood.parameters import MAX_ETA, MIN_ETA, GeneDerivatives
    from wsvd_cli.models.counts.likelihood.plain import PlainCounts
    from wsvd_cli.models.counts.likelihood.tiled import TiledCounts

    single = partial(np.ascontiguousarray, dtype=np.float32)

    class Counts:
        def __init__(self, rows: Any, position: Array) -> None:
            self.tiled, matrix = TiledCounts.of(rows, position), PlainCounts.of(rows, position).matrix.tocsr()
            self.runs = [matrix[top : top + RUN].astype(np.float32) for top in range(0, matrix.shape[0], RUN)]

        of = classmethod(lambda cls, *arguments: cls(*arguments))

        def __getattr__(self, name: str) -> Any:
            return getattr(self.tiled, name)

        def each_run(self, predictor: Any) -> Any:
            genes = predictor.genes
            cells, rows, sigma2 = map(single, (predictor.cell_rows, genes.rows.T, genes.sigma2))
            space = np.empty((5, RUN, len(sigma2)), np.float32)
            for number, counts in enumerate(self.runs):
                run = slice(number * RUN, number * RUN + counts.shape[0])
                y, eta, mean, score, weight = space[:, : counts.shape[0]]
                np.exp(np.matmul(cells[run], rows, out=eta).clip(MIN_ETA, MAX_ETA, out=eta), out=mean)
                fisher = np.zeros_like(sigma2)
                _derivatives(counts.toarray(out=y), mean, sigma2, score, weight, fisher)
                yield run, y, eta, mean, score, weight, fisher

        def cell_derivatives(self, predictor: Any, basis: Array) -> tuple[Array, ...]:
            design = predictor.genes.design_for_cells
            basis = single(basis if basis.shape[1] else np.ones((len(basis), 1)))
            parts = [(score @ design, weight @ basis) for *_, score, weight, _ in self.each_run(predictor)]
            return tuple(map(np.concatenate, zip(*parts, strict=True)))

        def gene_derivatives(
            self, predictor: Any, design: Array, basis: Array, group: Array, n_groups: int
        ) -> GeneDerivatives:
            by_weight = single(np.hstack([basis, group[:, None] == np.arange(n_groups)]))
            design, totals = single(design), [0.0] * 6
            for run, y, eta, excess, score, weight, fisher in self.each_run(predictor):
                fitted = excess.sum(axis=0) / predictor.genes.sigma2
                log = np.log1p(excess, out=excess)
                term = float(np.vdot(y, eta)) - float(np.vdot(y, log))
                parts = (
                    term,
                    log.sum(axis=0),
                    fisher,
                    fitted,
                    design[run].T @ score,
                    by_weight[run].T @ weight,
                )
                totals = [total + part for total, part in zip(totals, parts, strict=True)]
            *sums, gradient, weights = totals
            curvature, by_group = np.split(weights, [basis.shape[1]])
            return GeneDerivatives(*sums, gradient.T, curvature.T, weights[:0], weights[:0], by_group)

    block.Counts = Counts


def cholesky() -> None:
    """With a little added to the diagonal, since LAPACK stops at a singular matrix."""
    from scipy import linalg

    from wsvd_cli.engine.simd import cholesky as ours

    def factor(packed: Array) -> Array:
        packed = packed.copy()
        packed[:, ours.diagonal(ours.side(packed))] *= 1 + 16 * np.finfo(packed.dtype).eps
        return linalg.cholesky(ours.unpack(packed), lower=True, overwrite_a=True, check_finite=False)

    def solve(roots: Array, rhs: Array) -> Array:
        rhs = rhs[..., None].astype(roots.dtype)
        half = linalg.solve(roots, rhs, assume_a="lower triangular", check_finite=False)
        return linalg.solve(roots.mT, half, assume_a="upper triangular", check_finite=False)[..., 0]

    def inverse(roots: Array) -> Array:
        half = linalg.inv(roots, assume_a="lower triangular", check_finite=False)
        return ours.pack(half.mT @ half)

    ours.factor, ours.solve, ours.inverse = factor, solve, inverse
    ours.log_determinant = lambda roots: 2 * np.log(np.linalg.diagonal(roots), dtype=float).sum(axis=1)


def dask() -> None:
    """A task a sweep for each worker's thread, on blocks and states that Dask holds as futures."""
    from distributed import Client, Future

    from wsvd_cli.engine.dask import cluster
    from wsvd_cli.engine.sweep import Blocks, Runner
    from wsvd_cli.engine.threads import ThreadRunner

    def prepared(prepare: Any, sources: list[Any], spans: list[Any]) -> list[Any]:
        return [prepare(*(source.read(*span) for source in sources)) for span in spans]

    def swept(work: Any, shared: Any, data: list[Any], before: Any) -> Any:
        serial = SimpleNamespace(_run=lambda *_: map(work, data, before[0], repeat(shared)))
        return Runner.sweep(serial, Blocks(data, data), work)

    class TaskRunner(ThreadRunner):
        """Each block of a run has the run's future as its handle or state. Single passes stay local."""

        def __init__(self, client: Client, local: ThreadRunner) -> None:
            super().__init__(local.threads, local.memory, local.scratch)
            self.client, self.submit = client, partial(client.submit, pure=False)
            self.slots = sum(client.nthreads().values())

        def runs(self, per_block: list[Any]) -> list[Any]:
            return list(batched(per_block, -(-len(per_block) // self.slots), strict=False))

        def _handles(self, sources: Any, spans: Any, prepare: Any, keep: bool) -> list[Any]:
            if not keep:
                return super()._handles(sources, spans, prepare, keep)
            futures = {run: self.submit(partial(prepared, prepare, sources, run)) for run in self.runs(spans)}
            return [future for run, future in futures.items() for _ in run]

        def _run(self, blocks: Any, work: Any, shared: Any, state: Any) -> Any:
            if not isinstance(blocks.handles[0], Future):
                return super()._run(blocks, work, shared, state)
            runs, task = self.runs(blocks.handles), partial(swept, work, shared)
            before = [run[0] if isinstance(run[0], Future) else (run,) for run in self.runs(state)]
            after = self.client.map(task, [run[0] for run in runs], before, pure=False)
            sums = self.client.gather(self.client.map(itemgetter(1), after))
            found = zip(runs, after, sums, strict=True)
            return [(future, {} if at else total) for run, future, total in found for at in range(len(run))]

        def gather(self, state: Any) -> list[Any]:
            if not isinstance(state[0], Future):
                return state
            return [item for run in self.runs(state) for item in run[0].result()[0]]

    @contextmanager
    def open_cluster(address: str, local: ThreadRunner) -> Any:
        with Client(address) as client, TaskRunner(client, local) as runner:
            yield runner

    cluster.open_cluster = open_cluster


if __name__ == "__main__":
    {"ours": int, "vectors": vectors, "cholesky": cholesky, "dask": dask}[sys.argv.pop(1)]()
    main()
