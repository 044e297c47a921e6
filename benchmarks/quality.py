"""How good the count model's results are on labelled real data, beside other tools, as Markdown tables.

    python benchmarks/quality.py purity --data FOLDER
    python benchmarks/quality.py denoising --data FOLDER    (needs magic-impute and halra)
    python benchmarks/quality.py transfer --data FOLDER
    python benchmarks/quality.py batches --data FOLDER      (needs harmonypy)
    python benchmarks/quality.py stopping --data FOLDER

FOLDER holds counts/NAME.h5ad, with raw counts and obs["label"]. Unlabelled cells, and genes seen in under
3 cells, are dropped. Every tool runs with its defaults, and sees no labels. The scores are in scoring.py.
"""

import argparse
import sys
import time
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import scanpy as sc
from anndata import AnnData
from harness import header, row
from scipy import sparse
from scoring import (
    NEIGHBOURS,
    deviance_explained,
    halves,
    label_mean,
    mixing,
    neighbours,
    purity,
    shared_neighbours,
    standard_recipe,
)
from sklearn.neighbors import KNeighborsClassifier

import wsvd_cli

LABELLED = ["pbmc_facs", "pbmc3k", "worm_neuron", "kang_ifnb"]


def load(folder: Path, name: str) -> AnnData:
    adata = anndata.read_h5ad(folder / "counts" / f"{name}.h5ad")
    adata = adata[adata.obs["label"].notna()]
    counts = sparse.csr_matrix(adata.X, dtype=np.float32)
    genes = counts.getnnz(axis=0) >= 3
    return AnnData(counts[:, genes], adata.obs.copy(), adata.var[genes].copy())


def fitted(adata: AnnData, **options: Any) -> AnnData:
    return wsvd_cli.poisson_fit(adata, copy=True, quiet=True, **options)


def figures(*values: float, digits: int = 1) -> list[str]:
    return [f"{value:.{digits}f}" for value in values]


def purity_table(folder: Path) -> None:
    header("Data", "scanpy's standard recipe", "wsvd", "Difference", "Components")
    found = []
    for name in LABELLED:
        adata = load(folder, name)
        embeddings = [method(adata).obsm["X_pca"] for method in (standard_recipe, fitted)]
        theirs, ours = (purity(scores, adata.obs["label"]) for scores in embeddings)
        found.append((theirs, ours, ours - theirs))
        row(name, *figures(*found[-1]), embeddings[1].shape[1])
    row("mean", *figures(*np.mean(found, axis=0)), "")


def by_wsvd(train: AnnData, **options: Any) -> np.ndarray:
    return wsvd_cli.impute(train, copy=True, quiet=True, **options).layers["imputed"]


def by_magic(train: AnnData) -> np.ndarray:
    import magic

    roots = sc.pp.normalize_total(train, inplace=False)["X"].sqrt()
    with redirect_stdout(sys.stderr):  # its advice would break up the table
        return np.square(
            magic.MAGIC(n_jobs=-1, random_state=0, verbose=0).fit_transform(roots, genes="all_genes")
        )


def by_alra(train: AnnData) -> np.ndarray:
    from halra import halra

    return halra(AnnData(train.X.copy()), normalize=True, verbose=False).X.expm1().toarray()


def by_pooling(train: AnnData) -> np.ndarray:
    """The summed counts of each cell and its 50 neighbours under the standard recipe."""
    pools = np.column_stack([np.arange(train.n_obs), neighbours(standard_recipe(train).obsm["X_pca"], 50)])
    members = sparse.csr_matrix(
        (np.ones(pools.size, np.float32), pools.ravel(), np.arange(len(pools) + 1) * 51)
    )
    return members @ train.X.toarray()


def denoising_table(folder: Path) -> None:
    """Percent of held-out deviance. The other tools, but not wsvd, get their best blend with gene means."""
    methods = {"wsvd": by_wsvd, "MAGIC": by_magic, "ALRA": by_alra, "Neighbour pooling": by_pooling}
    header("Data", *methods, "wsvd, `--kind fitted`")
    for name in ("pbmc3k", "pbmc_facs"):
        train, test = halves(load(folder, name))
        found = [deviance_explained(by(train), train, test, by is not by_wsvd) for by in methods.values()]
        row(name, *figures(*found, deviance_explained(by_wsvd(train, kind="fitted"), train, test)))
    print()
    adata = load(folder, "kang_ifnb")
    header("Denoising all of kang_ifnb, the fit included", "Seconds")
    for name in ("wsvd", "MAGIC"):
        began = time.perf_counter()
        methods[name](adata)
        row(name, *figures(time.perf_counter() - began))


def ingested(query: AnnData, reference: AnnData, recipe: AnnData) -> np.ndarray:
    """`sc.tl.ingest`, with the query scaled as the reference was. An absent gene is put at its mean."""
    depth = np.median(reference[:, query.var_names].X.sum(axis=1).A1)
    logged = sc.pp.normalize_total(query, target_sum=depth, copy=True)
    values = sc.pp.log1p(logged, copy=True).to_df().reindex(columns=recipe.var_names)
    scaled = AnnData(((values - recipe.var["mean"]) / recipe.var["std"]).fillna(0).clip(-10, 10))
    sc.tl.ingest(scaled, recipe, embedding_method="pca")
    return scaled.obsm["X_pca"]


def transfer_table(folder: Path) -> None:
    """A quarter of pbmc_facs is held out, and labelled by the vote of its neighbours in the rest."""
    adata, rng = load(folder, "pbmc_facs"), np.random.default_rng(0)
    held_out = rng.random(adata.n_obs) < 0.25
    reference = adata[~held_out].copy()
    recipe, fit = standard_recipe(reference), fitted(reference)
    sc.pp.neighbors(recipe)

    def accuracy(known: AnnData, scores: np.ndarray) -> float:
        voters = KNeighborsClassifier(NEIGHBOURS).fit(known.obsm["X_pca"], known.obs["label"])
        truth = adata.obs["label"].to_numpy(str)[held_out]
        return 100 * label_mean(voters.predict(scores) == truth, truth)

    header("Genes absent from the new cells", "Standard recipe and `ingest`", "`wsvd project`")
    for absent in (0, 0.2):
        query = adata[held_out, rng.random(adata.n_vars) >= absent].copy()
        ours = wsvd_cli.project(query, reference=fit, copy=True, quiet=True).obsm["X_pca"]
        row(
            f"{absent:.0%}",
            *figures(accuracy(recipe, ingested(query, reference, recipe)), accuracy(fit, ours)),
        )


def batches_table(folder: Path) -> None:
    from harmonypy import run_harmony

    header("Data", "Embedding", "Purity", "Mixing")
    for name in ("mixology_rnamix", "kang_ifnb"):
        adata = load(folder, name)
        obs = adata.obs
        embeddings = {
            "standard recipe": standard_recipe(adata),
            "wsvd": fitted(adata),
            "wsvd `--batch`": fitted(adata, batch="batch"),
        }
        for method, embedded in embeddings.items():
            plain = embedded.obsm["X_pca"]
            harmonised = np.asarray(run_harmony(plain, obs, "batch", verbose=False).Z_corr)
            for suffix, scores in (("", plain), (", then Harmony", harmonised)):
                found = purity(scores, obs["label"]), mixing(scores, obs["label"], obs["batch"])
                row(name, method + suffix, *figures(*found))


def run_on(adata: AnnData) -> tuple[AnnData, AnnData]:
    """The default fit, and one with ten times its iterations."""
    default = fitted(adata)
    return default, fitted(adata, max_iter=10 * default.uns["wsvd"]["n_iter"], tol=1e-12)


def stopping_table(folder: Path) -> None:
    """What ten times the iterations change, in points, and the percent of neighbours that two seeds share."""
    header(
        "Data", "Iterations", "Longer run", "Change in purity", "Change in held-out deviance", "Seeds share"
    )
    for name in LABELLED:
        adata = load(folder, name)
        fits = run_on(adata)
        purities = [purity(fit.obsm["X_pca"], adata.obs["label"]) for fit in fits]
        shared = shared_neighbours(fits[0].obsm["X_pca"], fitted(adata, seed=1).obsm["X_pca"])
        train, test = halves(adata)
        explained = [deviance_explained(by_wsvd(fit), train, test) for fit in run_on(train)]
        changes = (f"{after - before:+.2f}" for before, after in (purities, explained))
        row(name, *(fit.uns["wsvd"]["n_iter"] for fit in fits), *changes, *figures(shared))


def main() -> None:
    tables = {
        table.__name__.removesuffix("_table"): table
        for table in (purity_table, denoising_table, transfer_table, batches_table, stopping_table)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--data", type=Path, required=True, help="holds counts/")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="scanpy|magic|graphtools|functools")
    for name in options.tables:
        tables[name](options.data)
        print()


if __name__ == "__main__":
    main()
