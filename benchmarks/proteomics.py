"""Imputation and batches for `fit` and `ppca` on published tables, as Markdown. Nothing here is timed.

python benchmarks/proteomics.py hidden batches --data FOLDER
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from harness import header, row
from scoring import mixing, purity
from sklearn.impute import KNNImputer

import wsvd_cli

DRAWS = 10
OFFSETS = {"batch": "batch", "cell_intercept": True}
BATCHED = ("pbmc_gated_two_labs", "baron_human_donors", "kang_ifnb", "mixology_rnamix")

type Method = Callable[[anndata.AnnData], tuple[np.ndarray, np.ndarray | None]]


def leduc(folder: Path) -> anndata.AnnData:
    values = pd.read_csv(folder / "missing/leduc_cells_by_peptides.csv", index_col=0)
    return anndata.AnnData(
        values, pd.read_csv(folder / "missing/leduc_labels.csv", index_col=0, dtype="category")
    )


def hide(adata: anndata.AnnData, how: str, rng: np.random.Generator) -> np.ndarray:
    """A tenth at random, each gene in 15% of the runs, or the lowest fifth in a noisy order."""
    x = adata.X
    if how == "at random":
        return rng.random(x.shape) < 0.1
    if how == "whole runs":
        run = adata.obs["batch"].cat.codes
        return (rng.random((run.max() + 1, x.shape[1])) < 0.15)[run]
    order = x + rng.logistic(size=x.shape) * np.nanstd(x) * (0.3 if how == "low" else 0.02)
    return order < np.nanquantile(order, 0.2)


def ours(**options: Any) -> Method:
    def method(adata: anndata.AnnData) -> tuple[np.ndarray, np.ndarray]:
        layers = wsvd_cli.impute(adata, sd=True, quiet=True, copy=True, **options).layers
        return layers["imputed"], layers["imputed_sd"]

    return method


def down_shifted(width: float) -> Method:
    """Perseus's defaults: a normal 1.8 standard deviations below each cell's mean, and 0.3 of one wide."""

    def method(adata: anndata.AnnData) -> tuple[np.ndarray, None]:
        draws = np.random.default_rng(0).normal(-1.8, width, adata.shape)
        return np.nanmean(adata.X, axis=1)[:, None] + draws * np.nanstd(adata.X, axis=1)[:, None], None

    return method


def scored(adata: anndata.AnnData, how: str, method: Method) -> str:
    """Means over the draws of the bias, the RMSE and the coverage of 90% intervals."""
    scores = []
    for seed in range(DRAWS):
        gappy = anndata.AnnData(
            np.where(hide(adata, how, np.random.default_rng(seed)), np.nan, adata.X), adata.obs
        )
        kept = ~np.isnan(gappy.X).all(axis=0)
        values, sd = method(gappy[:, kept].copy())
        hidden = (np.isnan(gappy.X) & ~np.isnan(adata.X))[:, kept]
        errors = (values - adata.X[:, kept])[hidden]
        covered = np.nan if sd is None else np.mean(np.abs(errors) < 1.645 * sd[hidden])
        scores.append([errors.mean(), np.sqrt(np.mean(errors**2)), covered])
    bias, rmse, covered = np.mean(scores, axis=0)
    return f"{rmse:.3f}" + ("" if np.isnan(covered) else f" ({bias:+.2f}, {covered:.0%})")


def hidden(folder: Path) -> None:
    peptides = leduc(folder)
    whole = peptides.to_df().notna().groupby(peptides.obs["batch"], observed=True).transform("all")
    metabolites = pd.read_csv(folder / "missing/metaboliteDataComplete.csv", index_col=0).T
    cases = [
        ("metabolites", anndata.AnnData(metabolites), ["at random", "low", "below a limit"]),
        ("peptides", peptides, ["at random", "low", "below a limit", "whole runs"]),
        (
            "peptides, no gaps within runs",
            anndata.AnnData(peptides.to_df().where(whole), peptides.obs),
            ["at random"],
        ),
    ]
    methods = {
        "`impute`": ours(),
        "with `--batch`": ours(**OFFSETS),
        "`--no-detection`": ours(detection=False),
        "down-shift": down_shifted(0.3),
        "its mean": down_shifted(0),
        "kNN": lambda adata: (KNNImputer().fit_transform(adata.X), None),
    }
    header("Table", "Hidden", *methods)
    for name, adata, ways in cases:
        usable = [title for title in methods if title != "with `--batch`" or "batch" in adata.obs]
        for how in ways:
            row(
                name,
                how,
                *(scored(adata, how, methods[title]) if title in usable else "" for title in methods),
            )


def batches(folder: Path) -> None:
    header("Leduc", "`fit`", "`ppca`")
    for name, options in (("defaults", {}), ("`--batch batch --cell-intercept`", OFFSETS)):
        fits = (
            model(leduc(folder), quiet=True, copy=True, **options) for model in (wsvd_cli.fit, wsvd_cli.ppca)
        )
        row(name, *(f"{purity(fit.obsm['X_pca'], fit.obs['label']):.1f}" for fit in fits))
    print()
    header("Counts: purity, mixing", "`ppca`", "with `--batch`", "the same, centred in each batch")
    for name in BATCHED:
        adata = anndata.read_h5ad(folder / "counts" / f"{name}.h5ad")
        adata = adata[np.sort(np.random.default_rng(0).permutation(adata.n_obs)[:3000])].copy()
        labels, batch = adata.obs["label"], adata.obs["batch"]
        plain, scores = (
            wsvd_cli.ppca(adata, quiet=True, copy=True, **options).obsm["X_pca"]
            for options in ({}, {"batch": "batch"})
        )
        centred = scores - pd.DataFrame(scores).groupby(batch.to_numpy()).transform("mean").to_numpy()
        row(
            name,
            *(f"{purity(e, labels):.1f}, {mixing(e, labels, batch):.0f}" for e in (plain, scores, centred)),
        )


def main() -> None:
    tables = {table.__name__: table for table in (hidden, batches)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, required=True, help="holds missing/ and counts/")
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options.data)
        print()


if __name__ == "__main__":
    main()
