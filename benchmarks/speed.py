"""The count model's speed, beside its peers and beside the machine's limit, as Markdown tables.

    python benchmarks/speed.py command --data FOLDER   the whole command against three scanpy scripts
    python benchmarks/speed.py sampling                a large fit against project, and a full fit
    python benchmarks/speed.py peaks --data FOLDER     a fit of peaks against LSI
    python benchmarks/speed.py classic --data FOLDER   GLM-PCA against glmpca-fast (needs uv)
    python benchmarks/speed.py passes                  an iteration's passes against their matrix products
    python benchmarks/speed.py startup --data FOLDER   --help, and a run with no compiled kernels
    python benchmarks/speed.py picture --data FOLDER   the README's UMAPs

Times are the median of --repeats runs, taken in turn with the peer's after one run of each to warm up.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import numpy as np
from harness import SCANPY_ROUTES, WORK, atlas, header, medians, old_peer, python, row, wsvd
from matplotlib.figure import Figure
from peers import lsi, standard_recipe
from scipy.special import gammaln
from sklearn.neighbors import NearestNeighbors

import wsvd_cli
from wsvd_cli import simulate
from wsvd_cli.engine.jit import kernel
from wsvd_cli.engine.simd.blas import gemm
from wsvd_cli.engine.simd.vectors import aligned, to_panels
from wsvd_cli.engine.source import MemorySource
from wsvd_cli.engine.threads import ThreadRunner
from wsvd_cli.models.counts.design import CellInputs
from wsvd_cli.models.counts.likelihood.parameters import Genes
from wsvd_cli.models.counts.likelihood.tiles import TILE
from wsvd_cli.models.counts.problem import Problem


def _large(options: argparse.Namespace) -> dict[str, Path]:
    if options.files:
        return {path.stem: path for path in options.files}
    return {"100,000 simulated cells": atlas(options.folder, 100_000)}


def command(options: argparse.Namespace) -> None:
    inputs = {name: options.data / "counts" / f"{name}.h5ad" for name in ("pbmc3k", "kang_ifnb")}
    output = options.folder / "out.h5ad"
    header("Data", "`wsvd poisson-fit`", "Our peak memory", *SCANPY_ROUTES, "Ours over the fastest")
    for name, path in (inputs | _large(options)).items():
        path.read_bytes()  # the first data set warms all other caches
        runs: list[Any] = []
        ours, *theirs = medians(
            options.repeats,
            lambda runs=runs, path=path: runs.append(wsvd("poisson-fit", path, output)),
            *(partial(python, "-c", script, path, output) for script in SCANPY_ROUTES.values()),
            warm_ups=name == "pbmc3k",
            output=output,
        )
        times = (f"{seconds:.1f} s" for seconds in theirs)
        row(name, f"{ours:.1f} s", f"{runs[-1].gigabytes:.2f} GB", *times, f"{ours / min(theirs):.2f}")


def sampling(options: argparse.Namespace) -> None:
    header("Data", "Fit", "`project`", "Fit with `--tol 0.001`", "Neighbours shared with that")
    quick, slow, placed = (options.folder / f"{name}.h5ad" for name in ("quick", "slow", "out"))
    for name, path in _large(options).items():
        for file in (quick, slow, placed):
            file.unlink(missing_ok=True)
        runs = [wsvd("poisson-fit", path, quick), wsvd("project", path, placed, "--reference", quick)]
        runs.append(wsvd("poisson-fit", path, slow, "--tol", 0.001))
        near = []
        for file in (quick, slow):
            scores = anndata.read_h5ad(file, backed="r").obsm["X_pca"]
            near.append(NearestNeighbors(n_neighbors=16).fit(scores).kneighbors(scores[::25])[1][:, 1:])
        shared = (near[0][:, :, None] == near[1][:, None]).sum() / near[0].size
        row(name, *(f"{run.seconds:.1f} s" for run in runs), f"{shared:.1%}")


def peaks(options: argparse.Namespace) -> None:
    adata = anndata.read_h5ad(options.data / "counts" / "atac_forebrain.h5ad")
    seen = adata[:, adata.X.getnnz(axis=0) >= 3].copy()
    seen.X = seen.X.astype(np.float32)
    ours, theirs = medians(
        options.repeats, partial(wsvd_cli.poisson_fit, seen, quiet=True), partial(lsi, seen)
    )
    header("`wsvd_cli.poisson_fit`", "LSI", "Ratio")
    row(f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.1f}")


def classic(options: argparse.Namespace) -> None:
    adata = anndata.read_h5ad(options.data / "counts" / "pbmc_facs.h5ad")
    adata = adata[:, adata.var["top_deviance"]].copy()
    counts = adata.X.toarray()
    settings = {"rank": 10, "genes": "all", "dispersion": "none", "penalty": 0, "cell_intercept": False}
    seconds = medians(options.repeats, partial(wsvd_cli.poisson_fit, adata, quiet=True, **settings))
    peer = [old_peer("glmpca_fast", counts=counts, rank=10) for _ in range(options.repeats)]
    seconds.append(np.median([fit["seconds"] for fit in peer]))
    intercepts = np.add.outer(adata.obs["wsvd_intercept"].to_numpy(), adata.var["wsvd_intercept"].to_numpy())
    predictors = {
        "`wsvd_cli.poisson_fit`": intercepts + adata.obsm["X_pca"] @ adata.varm["PCs"].T,
        "glmpca-fast": peer[0]["predictor"],
    }
    header("Tool", "Seconds", "Relative time", "Poisson log-likelihood")
    for (name, eta), taken in zip(predictors.items(), seconds, strict=True):
        eta = eta.astype(np.float64)
        likelihood = (counts * eta - np.exp(eta) - gammaln(counts + 1.0)).sum()
        row(name, f"{taken:.2f}", f"{taken / seconds[0]:.1f}", f"{likelihood:,.0f}")


@kernel
def _products(
    cells: np.ndarray, by_tile: np.ndarray, design: np.ndarray, out: np.ndarray, tile: np.ndarray
) -> None:
    """The four products of an iteration, on the same tiles, with nothing between them."""
    for top in range(0, len(cells) - TILE + 1, TILE):
        for across in range(len(by_tile)):
            for for_genes in (False, True):
                gemm(False, cells[top : top + TILE], by_tile[across], 0, tile)
                gemm(for_genes, tile, design[across * TILE : (across + 1) * TILE], 1, out)


def _both_passes(block: Any, cell_params: np.ndarray, genes: Any) -> tuple[None, dict]:
    block.cell_derivatives(cell_params, genes, None)
    return None, block.gene_derivatives(cell_params, genes, groups=(np.arange(len(cell_params)) % 16, 16))


def _products_alone(block: Any, cell_params: np.ndarray, genes: Any) -> tuple[None, dict]:
    cells, out = np.hstack([block.known, cell_params]), aligned(TILE, cell_params.shape[1])
    _products(cells, to_panels(genes.rows.T, TILE), genes.design_for_cells, out, aligned(TILE, TILE))
    return None, {}


def passes(options: argparse.Namespace) -> None:
    n_cells, n_genes = 128 * TILE, 40 * TILE
    source = MemorySource(simulate.counts(n_cells, n_genes, nonzeros=600).X)
    inputs = CellInputs(np.zeros(n_cells), np.zeros(n_cells, np.int32), 1, np.empty((n_cells, 0)))
    rng = np.random.default_rng(0)
    header("Rank", "Passes, ns an entry", "Their products alone", "Ratio", "Speed-up on 2 threads")
    with ThreadRunner(1) as one, ThreadRunner(2) as two:
        problem = Problem(one, source, inputs, np.arange(n_genes))
        for rank in (10, 30, 50):
            null = problem.null_genes(np.full(n_genes, 0.3), rank)
            genes = Genes(null.effects, rng.normal(0, 0.1, (n_genes, rank)), null.batch_offsets, null.sigma2)
            state = one.split(problem.blocks, rng.normal(size=(n_cells, rank + 1)).astype(np.float32))
            jobs = [(one, _both_passes), (one, _products_alone), (two, _both_passes)]
            sweeps = (partial(runner.sweep, problem.blocks, work, genes, state) for runner, work in jobs)
            whole, products, shared = np.array(medians(options.repeats, *sweeps)) * 1e9 / (n_cells * n_genes)
            row(rank, f"{whole:.2f}", f"{products:.2f}", f"{whole / products:.2f}", f"{whole / shared:.2f}")


def startup(options: argparse.Namespace) -> None:
    fit = partial(wsvd, "poisson-fit", options.data / "counts" / "pbmc3k.h5ad", options.folder / "out.h5ad")

    def cold() -> None:
        with tempfile.TemporaryDirectory() as empty:
            fit(NUMBA_CACHE_DIR=empty)

    jobs = partial(python, "-m", "wsvd_cli", "--help"), fit, cold
    header("`wsvd --help`", "pbmc3k", "pbmc3k, with no kernels compiled")
    row(*(f"{seconds:.2f} s" for seconds in medians(options.repeats, *jobs)))


def picture(options: argparse.Namespace) -> None:
    import scanpy as sc

    counts = anndata.read_h5ad(options.data / "counts" / "pbmc_facs.h5ad")
    embedded = {
        "scanpy's standard recipe": standard_recipe(counts),
        "wsvd poisson-fit": wsvd_cli.poisson_fit(counts, copy=True),
    }
    figure = Figure((10, 4), dpi=110, layout="constrained")
    for axes, (title, adata) in zip(figure.subplots(1, 2), embedded.items(), strict=True):
        sc.pp.neighbors(adata)
        sc.tl.umap(adata)
        legend = "right margin" if "wsvd" in title else None
        sc.pl.umap(
            adata, color="label", title=title, ax=axes, legend_loc=legend, frameon=False, size=9, show=False
        )
    figure.savefig(Path(__file__).parents[1] / "docs" / "embedding.png")


def main() -> None:
    tables = {
        table.__name__: table for table in (command, sampling, peaks, classic, passes, startup, picture)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, help="holds counts/")
    parser.add_argument("--files", type=Path, nargs="+", help="h5ad files in place of the simulated one")
    parser.add_argument("--folder", type=Path, default=WORK)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.tables:
        tables[name](options)
        print()


if __name__ == "__main__":
    main()
