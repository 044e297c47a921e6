"""How good the count model's results are, beside other tools, as Markdown tables.

    python benchmarks/quality.py TABLE... --data FOLDER [--sets NAME...] [--only wsvd|peers]

    embedding    purity, or protein R², beside scanpy's standard recipe and the best of twelve settings
    label-free   held-out deviance that pooling a cell's neighbours explains
    seeds        the neighbours that two seeds share
    rare         small types planted in real sets
    atlas        a type that is 0.1% of 400,000 simulated cells
    peaks        chromatin peaks, beside LSI
    smoothness   a simulated continuum, which must not be torn
    noise        simulated homogeneous types, which must not be split (needs igraph)
    denoising    held-out deviance (needs magic-impute and halra); denoising-time gives the seconds
    stopping     what a longer run changes

FOLDER holds counts/NAME.h5ad, with raw counts and obs["label"]. Every tool runs with its defaults, and sees
no labels. The data is prepared in cases.py and scored in scoring.py. Peers' scores are kept in work/scores.
"""

import sys
import time
from contextlib import redirect_stdout
from typing import Any

import anndata
import numpy as np
import peers
from anndata import AnnData
from cases import LABELLED, RARE_TYPES, load, smooth_square, with_rare_types
from harness import WORK, atlas, header, row, wsvd
from scoring import (
    agreement,
    clumping,
    deviance_explained,
    halves,
    kept_together,
    label_free,
    pooled,
    purity,
    shared_neighbours,
    smoothness,
)
from tables import Embed, Request, figures, fitted, main, table_with_mean

import wsvd_cli
from wsvd_cli import simulate

HOSTS = ["pbmc3k", "pbmc_facs", "baron_human_donors", "worm_neuron"]
ATLAS_CELLS = 400_000


def largest_total_ratio(fit: AnnData) -> float:
    """The largest ratio of a fitted gene's fitted total to its observed total."""
    genes = fit.varm["wsvd_loadings"].any(axis=1)
    means = fit.obsm["wsvd_factors"] @ fit.varm["wsvd_loadings"][genes].T
    means += (
        fit.obs[["wsvd_intercept"]].to_numpy(np.float32)
        + fit.var["wsvd_intercept"].to_numpy(np.float32)[genes]
    )
    return float(np.max(np.nansum(np.exp(means), axis=0) / fit.X.sum(axis=0).A1[genes]))


def embedding_table(request: Request) -> None:
    def measure(name: str) -> list[Any]:
        adata = load(request.data, name)

        def ours() -> list[Any]:
            fit = fitted(adata)
            scores = fit.obsm["X_pca"]
            return [agreement(scores, adata), str(scores.shape[1]), f"{largest_total_ratio(fit):.2f}"]

        tuned = request.peer(
            f"{name} tuned", lambda: {how: agreement(scores, adata) for how, scores in peers.tuned(adata)}, {}
        )
        best = max(tuned, key=tuned.get, default="")
        standard = tuned.get("30 PCs of scaled logs", np.nan)
        return [name, standard, tuned.get(best, np.nan), best, *request.ours(ours, [np.nan] * 3)]

    names = ["Data", "Standard recipe", "Best tuned", "Its setting", "wsvd", "Components"]
    table_with_mean([*names, "Largest fitted / observed total"], map(measure, request.chosen(LABELLED)))


def label_free_table(request: Request) -> None:
    def measure(name: str) -> list[Any]:
        train, test = halves(load(request.data, name))
        found = request.beside(
            f"{name} label-free", peers.standard, lambda embed: label_free(embed(train), train, test)
        )
        return [name, *found]

    table_with_mean(["Data", "Standard recipe", "wsvd"], map(measure, request.chosen(LABELLED)), digits=2)


def seeds_table(request: Request) -> None:
    def measure(name: str) -> list[Any]:
        adata = load(request.data, name)
        return [name, shared_neighbours(*(fitted(adata, seed=seed).obsm["X_pca"] for seed in (0, 1)))]

    table_with_mean(["Data", "Neighbours that two seeds share"], map(measure, request.chosen(LABELLED)))


def rare_table(request: Request) -> None:
    """Each planted type's share of its own neighbours: the standard recipe's / wsvd's."""
    header("Host", *(f"{share:.1%}, {count} markers at {mean}" for share, count, mean in RARE_TYPES))
    for name in request.chosen(HOSTS):
        adata = with_rare_types(load(request.data, name))

        def score(embed: Embed, adata: AnnData = adata) -> list[float]:
            scores, rare = embed(adata), adata.obs["rare"].to_numpy()
            return [kept_together(scores, rare == index) for index in range(len(RARE_TYPES))]

        found = request.beside(f"{name} rare", peers.standard, score, [np.nan] * len(RARE_TYPES))
        row(name, *(" / ".join(figures(*pair, digits=0)) for pair in zip(*found, strict=True)))


def atlas_table(_: Request) -> None:
    WORK.mkdir(exist_ok=True)
    wsvd("poisson-fit", atlas(WORK, ATLAS_CELLS), output := WORK / "rare.h5ad")
    fit = anndata.read_h5ad(output, backed="r")
    rare = (fit.obs["label"] == "rare").to_numpy()
    header("Cells", "Of the rare type", "Its share of its neighbours")
    row(f"{fit.n_obs:,}", rare.sum(), *figures(kept_together(fit.obsm["X_pca"], rare)))
    output.unlink()


def peaks_table(request: Request) -> None:
    adata = load(request.data, name := "atac_forebrain")
    header("Data", "LSI", "wsvd")
    row(name, *figures(*request.beside(name, peers.lsi, lambda embed: agreement(embed(adata), adata))))


def smoothness_table(request: Request) -> None:
    adata = smooth_square()
    found = request.beside(
        "smoothness",
        peers.standard,
        lambda embed: smoothness(embed(adata), adata.obsm["place"]),
        [np.nan] * 2,
    )
    header("Embedding", "True distance between neighbours", "Embedded distance, 99th percentile / median")
    for name, (distance, unevenness) in zip(("standard recipe", "wsvd"), found, strict=True):
        row(name, *figures(distance, digits=4), *figures(unevenness))


def noise_table(request: Request) -> None:
    """The modularity within the commonest type, whose cells differ only by depth and by chance."""
    header("Data", "Standard recipe", "A Gaussian cloud like it", "wsvd", "A Gaussian cloud like it")
    for name, types in (("pure noise", 1), ("two types", 2)):
        adata = simulate.counts(3000, 3000, types=types, programmes=0)

        def score(embed: Embed, adata: AnnData = adata) -> list[float]:
            return clumping(embed(adata)[adata.obs["label"] == "type1"])

        theirs, ours = request.beside(name, peers.standard, score, [np.nan] * 2)
        row(name, *figures(*theirs, *ours, digits=2))


def by_wsvd(train: AnnData, **options: Any) -> np.ndarray:
    return wsvd_cli.impute(train, copy=True, quiet=True, **options).layers["imputed"]


def by_magic(train: AnnData) -> np.ndarray:
    import magic
    import scanpy as sc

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
    return (pooled(peers.standard(train), train, 50) + train.X).toarray()


def denoising_table(request: Request) -> None:
    """Percent of held-out deviance. The other tools, but not wsvd, get their best blend with gene means."""
    others = {"MAGIC": by_magic, "ALRA": by_alra, "Neighbour pooling": by_pooling}

    def measure(name: str) -> list[float]:
        train, test = halves(load(request.data, name))

        def ours() -> list[float]:
            fit = fitted(train)
            return [deviance_explained(by_wsvd(fit, **how), train, test) for how in ({}, {"kind": "fitted"})]

        def theirs() -> list[float]:
            return [deviance_explained(by(train), train, test, blend=True) for by in others.values()]

        return request.ours(ours, [np.nan] * 2) + request.peer(f"{name} denoising", theirs, [np.nan] * 3)

    header("Data", "wsvd", "wsvd, `--kind fitted`", *others)
    for name in request.chosen(["pbmc3k", "pbmc_facs"]):
        row(name, *figures(*measure(name)))


def denoising_time_table(request: Request) -> None:
    adata = load(request.data, "kang_ifnb", most_cells=sys.maxsize)
    header("Denoising all of kang_ifnb, the fit included", "Seconds")
    for name, method in (("wsvd", by_wsvd), ("MAGIC", by_magic)):
        began = time.perf_counter()
        method(adata)
        row(name, *figures(time.perf_counter() - began))


def run_on(adata: AnnData) -> tuple[AnnData, AnnData]:
    """The default fit, and one with ten times its iterations."""
    default = fitted(adata)
    return default, fitted(adata, max_iter=10 * default.uns["wsvd"]["n_iter"], tol=1e-12)


def stopping_table(request: Request) -> None:
    """What ten times the iterations change, in points."""
    header("Data", "Iterations", "Longer run", "Change in purity", "Change in held-out deviance")
    for name in request.chosen(["pbmc_facs", "pbmc3k", "worm_neuron", "kang_ifnb"]):
        adata = load(request.data, name)
        fits = run_on(adata)
        purities = [purity(fit.obsm["X_pca"], adata.obs["label"]) for fit in fits]
        train, test = halves(adata)
        explained = [deviance_explained(by_wsvd(fit), train, test) for fit in run_on(train)]
        changes = (f"{after - before:+.2f}" for before, after in (purities, explained))
        row(name, *(fit.uns["wsvd"]["n_iter"] for fit in fits), *changes)


if __name__ == "__main__":
    found = {name: table for name, table in globals().items() if name.endswith("_table")}
    main(__doc__, {name.removesuffix("_table").replace("_", "-"): table for name, table in found.items()})
