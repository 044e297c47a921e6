"""`fit` and `ppca` beside other tools and on real data, as Markdown tables.

    python benchmarks/gaussian.py simulation
    python benchmarks/gaussian.py weighted                      (needs uv)
    python benchmarks/gaussian.py missing [--rscript Rscript]   (needs uv, pyppca, ppca-py, softImpute)
    python benchmarks/gaussian.py real --data FOLDER
    python benchmarks/gaussian.py large [--folder FOLDER]

Every tool runs with its defaults and every core, and only its fit is timed. wsvd is called through its
Python functions, after one call that loads its kernels; `large` times whole commands, from file to file.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import SCANPY_ROUTES, atlas, header, old_peer, python, row, wsvd
from scipy import linalg, sparse

import wsvd_cli

SOFT_IMPUTE = """
library(softImpute)
a <- commandArgs(TRUE)
x <- matrix(readBin(a[1], "double", 5e6), ncol = 1000, byrow = TRUE)
centre <- colMeans(x, na.rm = TRUE)
x <- sweep(x, 2, centre)
set.seed(0)
seconds <- system.time(fit <- softImpute(x, rank.max = 20, lambda = 10))[["elapsed"]]
writeBin(c(fit$v %*% (fit$d * t(fit$u)) + centre), a[1])
cat(seconds)
"""


def timed(function: Callable[[], Any]) -> tuple[Any, str]:
    began = time.perf_counter()
    result = function()
    return result, f"{time.perf_counter() - began:.2f}"


def ours(function: Any, values: np.ndarray, errors: np.ndarray | None = None, **options: Any) -> AnnData:
    adata = AnnData(values, layers=None if errors is None else {"se": errors})
    function(adata, quiet=True, **options, **({} if errors is None else {"se_layer": "se"}))
    return adata


def fitted(adata: AnnData) -> np.ndarray:
    return adata.var["wsvd_intercept"].to_numpy() + adata.obsm["X_pca"] @ adata.varm["PCs"].T


def ppca_parameters(adata: AnnData) -> tuple[np.ndarray, np.ndarray, float]:
    return adata.varm["wsvd_mu"][:, 0], adata.varm["wsvd_W"], adata.uns["wsvd"]["sigma2"][-1]


def rmse(errors: np.ndarray) -> str:
    return f"{np.sqrt(np.mean(errors**2)):.4f}"


def low_rank(rng: np.random.Generator, cells: int, rank: int) -> np.ndarray:
    return 0.5 * (rng.normal(size=(cells, rank)) * np.linspace(1, 0.1, rank)) @ rng.normal(size=(rank, 1000))


def pca(values: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, float]:
    """μ, W and σ² of the closed form, after filling each gap with its column's mean."""
    mean = np.nanmean(values, axis=0)
    filled = np.nan_to_num(values - mean)
    eigenvalues, vectors = np.linalg.eigh(filled.T @ filled / len(filled))
    sigma2 = eigenvalues[:-rank].mean()
    return mean, vectors[:, -rank:] * np.sqrt(eigenvalues[-rank:] - sigma2), sigma2


def ppca_scored(values: np.ndarray, mean: Any, loadings: Any, sigma2: float) -> tuple[np.ndarray, float]:
    """The posterior mean of the signal, and the log-likelihood of what is observed, a cell at a time."""
    signal, likelihood = np.empty_like(values), 0.0
    for cell, x in enumerate(values):
        seen = ~np.isnan(x)
        w, r = loadings[seen], (x - mean)[seen]
        precision = np.eye(w.shape[1]) + w.T @ w / sigma2
        z = np.linalg.solve(precision, w.T @ r / sigma2)
        signal[cell] = mean + loadings @ z
        log_determinant = np.linalg.slogdet(precision)[1] + seen.sum() * np.log(2 * np.pi * sigma2)
        likelihood -= (log_determinant + r @ (r - w @ z) / sigma2) / 2
    return signal, likelihood


def simulation(_: argparse.Namespace) -> None:
    """Relative errors of PPCA's parameters: means over 20 draws."""
    errors: dict[tuple[str, str], list[list[float]]] = {}
    for seed in range(20):
        rng = np.random.default_rng(seed)
        loadings, mean, sigma = rng.uniform(-1, 1, (30, 3)), rng.uniform(-1, 1, 30), 0.7
        values = mean + rng.normal(size=(500, 3)) @ loadings.T + sigma * rng.normal(size=(500, 30))
        z = (values - values.mean(axis=0)) / values.std(axis=0)
        # Each value goes if its z-score plus logistic noise is in the top tenth.
        urge = {
            "none": None,
            "10%, at random": rng.random(z.shape),
            "10%, more of the high values": z + rng.logistic(size=z.shape),
        }
        for name, rank in urge.items():
            gappy = values if rank is None else np.where(rank > np.quantile(rank, 0.9), np.nan, values)
            fits = {
                "`ppca`": ppca_parameters(ours(wsvd_cli.ppca, gappy, rank=3)),
                "mean-filled PCA": pca(gappy, 3),
            }
            for method, (mu, w, sigma2) in fits.items():
                turned = w @ linalg.orthogonal_procrustes(w, loadings)[0]
                pairs = ((mu, mean), (turned, loadings), (np.sqrt(sigma2), sigma))
                errors.setdefault((name, method), []).append(
                    [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]
                )
    header("Missing", "Method", "μ", "W", "σ")
    for names, draws in errors.items():
        row(*names, *(f"{error:.3f}" for error in np.mean(draws, axis=0)))


def weighted(_: argparse.Namespace) -> None:
    """2,000 × 1,000 of rank 10, with exponential standard errors of mean 2, and σ² = 0.09."""
    rng = np.random.default_rng(0)
    truth = low_rank(rng, 2000, 10)
    errors = rng.exponential(2, truth.shape)
    values = truth + rng.normal(size=truth.shape) * np.sqrt(errors**2 + 0.09)
    ours(wsvd_cli.fit, values, errors, rank=10)
    header("Method", "Seconds", "RMSE to the truth", "σ²")
    for name, given, options in (
        ("`fit -k 10`", errors, {"rank": 10}),
        ("`fit`", errors, {}),
        ("`fit -k 10 --penalty 0`", errors, {"rank": 10, "penalty": 0}),
        ("`fit -k 10 --solver em`", errors, {"rank": 10, "solver": "em"}),
        ("plain SVD", None, {"rank": 10, "penalty": 0}),
    ):
        adata, seconds = timed(lambda: ours(wsvd_cli.fit, values, given, **options))  # noqa: B023
        row(name, seconds, rmse(fitted(adata) - truth), f"{adata.uns['wsvd']['sigma2'][-1]:.4f}")
    peer = old_peer("wpca", values=values, weights=(errors**2 + 0.09) ** -0.5, rank=10)
    row("wpca's EMPCA", f"{peer['seconds']:.2f}", rmse(peer["fitted"] - truth), "given")


def missing(options: argparse.Namespace) -> None:
    """5,000 × 1,000 of rank 20, with column means and σ = 1, and half of the entries missing."""
    import ppca
    import pyppca

    rng = np.random.default_rng(0)
    truth = low_rank(rng, 5000, 20) + rng.uniform(-1, 1, 1000)
    gaps = rng.random(truth.shape) < 0.5
    values = np.where(gaps, np.nan, truth + rng.normal(size=truth.shape))

    def report(name: str, seconds: str, signal: np.ndarray, likelihood: float | None = None) -> None:
        row(name, seconds, rmse((signal - truth)[gaps]), "" if likelihood is None else f"{likelihood:,.1f}")

    ours(wsvd_cli.fit, values, rank=20)
    header("Method", "Seconds", "RMSE to the truth in the gaps", "Log-likelihood")
    adata, seconds = timed(lambda: ours(wsvd_cli.ppca, values, rank=20))
    report("`ppca -k 20`", seconds, *ppca_scored(values, *ppca_parameters(adata)))
    adata, seconds = timed(lambda: ours(wsvd_cli.fit, values, rank=20))
    report("`fit -k 20`", seconds, fitted(adata))
    np.random.seed(0)  # noqa: NPY002 (pyppca draws from the global generator)
    result, seconds = timed(lambda: pyppca.ppca(values, 20, False))
    report("pyppca", seconds, result[-1])
    with tempfile.NamedTemporaryFile() as file:
        values.tofile(file.name)
        seconds = subprocess.check_output([options.rscript, "-e", SOFT_IMPUTE, file.name], text=True)
        report("softImpute, λ = 10", f"{float(seconds):.2f}", np.fromfile(file.name).reshape(truth.shape))
    peer = old_peer("ppca_rs", values=values, rank=20)
    scored = ppca_scored(values, peer["mean"], peer["loadings"], peer["sigma2"])
    report("ppca-rs", f"{peer['seconds']:.2f}", *scored)
    model, seconds = timed(lambda: ppca.PPCA(20, random_state=0).fit(values))
    report(
        "ppca-py",
        seconds,
        *ppca_scored(values, model.mean_.ravel(), model.components_.T, model.noise_variance_),
    )


def real(options: argparse.Namespace) -> None:
    """Held-out values in published tables."""

    def table(name: str) -> np.ndarray:
        return pd.read_csv(options.data / name, index_col=0).to_numpy()

    effects(table("standard_errors/cdbn_beta.csv.gz"), table("standard_errors/cdbn_se.csv.gz"))
    metabolites = table("missing/metaboliteData.csv").T
    header("Table", "Method", "Rank", "RMSE", "90% intervals cover")
    gap_filling("metabolites", metabolites, table("missing/metaboliteDataComplete.csv").T)


def effects(values: np.ndarray, errors: np.ndarray) -> None:
    """A tenth held out: as published, and drawn again about a fit to them, with independent errors."""
    rng = np.random.default_rng(0)
    held = (rng.random(values.shape) < 0.1) & ~np.isnan(values + errors)
    truth = fitted(ours(wsvd_cli.fit, values, errors))
    redrawn = truth + errors * rng.normal(size=values.shape)
    header("Method", "Rank", "Held-out RMSE", "Rank, redrawn", "RMSE to the truth, redrawn")
    for name, given, rank in (
        ("with standard errors", errors, "auto"),
        ("without", None, "auto"),
        ("with, `-k 4`", errors, 4),
        ("without, `-k 4`", None, 4),
    ):
        cells = []
        for observed, target in ((values, values), (redrawn, truth)):
            adata = ours(wsvd_cli.fit, np.where(held, np.nan, observed), given, rank=rank)
            cells += [adata.obsm["X_pca"].shape[1], rmse((fitted(adata) - target)[held])]
        row(name, *cells)
    z = pd.DataFrame(values / errors)
    print(f"\nz-scores by trait: sd {z.std().min():.2f} to {z.std().max():.2f}; ", end="")
    print(f"largest correlation {np.abs(np.triu(z.corr(), 1)).max():.2f}\n")


def gap_filling(name: str, values: np.ndarray, complete: np.ndarray) -> None:
    gaps = np.isnan(values) & ~np.isnan(complete) & ~np.isnan(values).all(axis=0)
    for method, options in (("`impute`", {}), ("`impute --model ppca`", {"model": "ppca"})):
        adata = ours(wsvd_cli.impute, values, sd=True, **options)
        error = (adata.layers["imputed"] - complete)[gaps]
        covered = np.mean(np.abs(error) < 1.645 * adata.layers["imputed_sd"][gaps])
        row(name, method, adata.obsm["X_pca"].shape[1], rmse(error), f"{covered:.0%}")
    means = pd.DataFrame(values).mean().to_numpy()
    row(name, "column means", "", rmse((means - complete)[gaps]), "")


def scattered(path: Path) -> Path:
    """100,000 × 10,000 of rank 10, with 1% of the entries stored."""
    rng = np.random.default_rng(0)
    matrix = sparse.random(100_000, 10_000, density=0.01, format="coo", random_state=rng)
    matrix.data = 0.5 * rng.normal(size=matrix.nnz)
    for size in np.linspace(0.5, 0.15, 10):
        matrix.data += size * rng.normal(size=100_000)[matrix.row] * rng.normal(size=10_000)[matrix.col]
    AnnData(matrix.tocsr().astype(np.float32)).write_h5ad(path)
    return path


def large(options: argparse.Namespace) -> None:
    """Whole commands on 100,000 cells. Each runs twice, and the second run counts."""
    options.folder.mkdir(parents=True, exist_ok=True)
    counts, output = atlas(options.folder, 100_000), options.folder / "gaussian.h5ad"
    gappy = scattered(options.folder / "scattered.h5ad")
    header("Data", "Command", "Seconds", "Peak GB")
    for name, path, command in (
        ("counts", counts, ["ppca"]),
        ("counts", counts, ["fit"]),
        ("1% observed", gappy, ["ppca", "--zeros-missing"]),
    ):
        for _ in range(2):
            run = wsvd(command[0], path, output, *command[1:])
        row(name, f"`{' '.join(command)}`", f"{run.seconds:.1f}", f"{run.gigabytes:.2f}")
    for _ in range(2):
        _, seconds = timed(lambda: python("-c", SCANPY_ROUTES["Sparse, unscaled"], counts, output))
    row("counts", "scanpy: normalise, log, variable genes, `pca`", seconds, "")


def main() -> None:
    tables = {table.__name__: table for table in (simulation, weighted, missing, real, large)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, help="holds missing/ and standard_errors/")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "wsvd-benchmarks")
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options)
        print()


if __name__ == "__main__":
    main()
