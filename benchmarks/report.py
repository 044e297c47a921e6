"""The report: its verdicts on real data and on inputs made to be bad, and its UMAP.

python benchmarks/report.py good bad umap
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import anndata
import numpy as np
import scoring
from anndata import AnnData
from harness import WORK, header, python, row
from scipy import sparse

import wsvd_cli
from wsvd_cli.api.storage.reading import find_fit
from wsvd_cli.engine.runners import open_runner
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.report.checks import run_checks
from wsvd_cli.report.checks.verdict import Check
from wsvd_cli.report.evidence import Evidence

COLUMNS = [
    "stability",
    "own_fit",
    "novelty",
    "batch_mixing",
    "batch_states",
    "depth",
    "mitochondrial",
    "ribosomal",
    "few_cells",
]
UMAPS = {
    "ours": "from wsvd_cli.report import neighbours, umap; layout = umap.umap(x, neighbours.nearest(x))",
    "umap-learn": "import umap; layout = umap.UMAP().fit_transform(x)",
}


def read(options: argparse.Namespace, name: str) -> AnnData:
    """At most 4,000 cells."""
    adata = anndata.read_h5ad(options.data / "counts" / f"{name}.h5ad")
    return adata[np.sort(np.random.default_rng(0).permutation(adata.n_obs)[:4000])].copy()


def fitted(adata: AnnData, **settings: object) -> AnnData:
    return wsvd_cli.poisson_fit(adata, copy=True, **settings)


def projected(query: AnnData, reference: AnnData) -> AnnData:
    return wsvd_cli.project(query, reference=reference, copy=True)


def checks_of(adata: AnnData) -> dict[str, Check]:
    with open_runner() as runner:
        return run_checks(runner, Evidence.of(find_fit(MemoryDataset(adata)), ()))


def shown(check: Check | None) -> str:
    if check is None or check.value is None:
        return ""
    return f"{check.value:.2f}" + ("" if check.verdict == "pass" else f" **{check.verdict}**")


def good_inputs(options: argparse.Namespace) -> Iterator[tuple[str, AnnData]]:
    for name in options.sets or sorted(path.stem for path in (options.data / "counts").glob("*.h5ad")):
        adata = read(options, name)
        design = {"batch": "batch"} if "batch" in adata.obs else {}
        yield name, fitted(adata, **design)
        if name in ("pbmc3k", "baron_human_donors", "worm_neuron", "mixology_cellmix", "shalek_stimuli"):
            yield (
                f"{name}, half onto half",
                projected(adata[::2].copy(), fitted(adata[1::2].copy(), **design)),
            )
        if name == "kang_ifnb":
            yield "pbmc3k onto kang_ifnb", projected(read(options, "pbmc3k"), fitted(adata, **design))


def with_counts(adata: AnnData, counts: np.ndarray) -> AnnData:
    return AnnData(sparse.csr_array(counts.astype(np.float32)), adata.obs[[]], adata.var[[]])


def shuffled(adata: AnnData, rng: np.random.Generator) -> AnnData:
    """Each gene's counts, shuffled among the cells."""
    return with_counts(adata, rng.permuted(adata.X.toarray(), axis=0))


def raised(adata: AnnData, genes: np.ndarray, fold: np.ndarray, rng: np.random.Generator) -> AnnData:
    """Some genes, raised by a different `fold` in each cell."""
    counts = adata.X.toarray()
    counts[:, genes] = rng.poisson(counts[:, genes] * fold[:, None])
    return with_counts(adata, counts)


def bad_inputs(options: argparse.Namespace) -> Iterator[tuple[str, str, AnnData]]:
    """A name, the check that should fail, and the fit."""
    rng, blood, kang = np.random.default_rng(0), read(options, "pbmc3k"), read(options, "kang_ifnb")
    blood = blood[:, (blood.X != 0).sum(axis=0) >= 10].copy()
    lymphocytes = blood[blood.obs["label"].str.contains(r"\bT\b|^B", na=False)].copy()
    noise, deep_noise = shuffled(blood, rng), shuffled(read(options, "mixology_rnamix"), rng)
    yield "pbmc3k, shuffled", "stability", fitted(noise)
    yield "pbmc3k, shuffled, -k 10 --penalty 1", "stability", fitted(noise, rank=10, penalty=1, max_iter=10)
    yield "mixology_rnamix, shuffled", "stability", fitted(deep_noise)

    yield "kang_ifnb without --batch", "batch_mixing", fitted(kang)
    yield "pbmc_gated_two_labs without --batch", "batch_mixing", fitted(read(options, "pbmc_gated_two_labs"))
    apart = blood[blood.obs["label"].notna()].copy()
    apart.obs["batch"] = apart.obs["label"].str.contains("Mono|^B").map({True: "one", False: "two"})
    yield "pbmc3k, other types in each batch, with --batch", "batch_states", fitted(apart, batch="batch")

    others = rng.random(lymphocytes.n_vars) < 0.2
    symbols, fold = lymphocytes.var_names, rng.lognormal(0, 1.2, lymphocytes.n_obs)
    dying = raised(lymphocytes, symbols.str.startswith("MT-") | others, fold, rng)
    yield "lymphocytes, mitochondrial genes and a fifth of the rest raised", "mitochondrial", fitted(dying)
    uneven = raised(lymphocytes, symbols.str.match(r"RP[LS]\d+A?$") | others, fold, rng)
    yield "lymphocytes, ribosomal genes and a fifth of the rest raised", "ribosomal", fitted(uneven)
    biased = raised(lymphocytes, rng.random(len(symbols)) < 0.5, fold, rng)
    yield "lymphocytes, half of the genes amplified", "depth", fitted(biased)
    counts = lymphocytes.X.toarray()
    counts[:3] += 30 * rng.poisson(counts.mean(axis=0)[rng.permutation(len(symbols))], (3, len(symbols)))
    debris = with_counts(lymphocytes, counts)
    yield "lymphocytes and 3 cells of debris, --penalty 1", "few_cells", fitted(debris, penalty=1)

    pancreas = projected(read(options, "baron_human_donors"), fitted(blood))
    yield "baron_human_donors onto pbmc3k", "own_fit", pancreas
    yield "baron_human_donors onto pbmc3k", "novelty", pancreas
    yield "pbmc3k onto its lymphocytes", "own_fit", projected(blood, fitted(lymphocytes))


def good(options: argparse.Namespace) -> None:
    header("Input", *COLUMNS)
    for name, adata in good_inputs(options):
        checks = checks_of(adata)
        row(name, *(shown(checks.get(column)) for column in COLUMNS))


def bad(options: argparse.Namespace) -> None:
    header("Input", "Check", "Result")
    for name, check, adata in bad_inputs(options):
        row(name, check, shown(checks_of(adata)[check]))


def umap(options: argparse.Namespace) -> None:
    from sklearn.manifold import trustworthiness

    header("UMAP of pbmc3k", "Seconds, with start-up", "Trustworthiness", "Purity")
    adata = fitted(read(options, "pbmc3k"))
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), adata.obsm["X_pca"])
        for name, code in UMAPS.items():
            script = (
                f"import sys, numpy as np; x = np.load(sys.argv[1]); {code}; np.save(sys.argv[2], layout)"
            )
            seconds = python("-c", script, path, output := Path(folder, "layout.npy"))
            trust = trustworthiness(adata.obsm["X_pca"], layout := np.load(output), n_neighbors=15)
            row(name, f"{seconds:.1f}", f"{trust:.3f}", f"{scoring.purity(layout, adata.obs['label']):.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (good, bad, umap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--sets", nargs="*", help="the real sets for `good`; all by default")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    WORK.mkdir(exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments)
        print()
