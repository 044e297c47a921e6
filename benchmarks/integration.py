"""How well `--batch` integrates real batches, beside Harmony, as Markdown tables.

    python benchmarks/integration.py batches --data FOLDER    (needs harmonypy)
    python benchmarks/integration.py splits --data FOLDER

FOLDER holds counts/NAME.h5ad, with raw counts, obs["label"] and obs["batch"]. A set is cut to 6,000 cells.
For `batches`, NAME:unbalanced takes a type away from each batch. The peers' scores are kept in work/scores.
"""

import numpy as np
import peers
from anndata import AnnData
from cases import falsely_split, load, unbalanced
from scoring import mixing, purity
from tables import Request, fitted, main, table_with_mean

MOST_CELLS = 6000
BALANCED = ["kang_ifnb", "pbmc_gated_two_labs", "baron_human_donors", "mixology_rnamix"]
CASES = [*BALANCED, "kang_ifnb:unbalanced", "pbmc_gated_two_labs:unbalanced"]
SPLIT = ["pbmc3k", "pbmc_facs", "cite_pbmc_inhouse", "worm_neuron"]


def scored(scores: np.ndarray, adata: AnnData) -> list[float]:
    return [purity(scores, adata.obs["label"]), mixing(scores, adata.obs["label"], adata.obs["batch"])]


def batches_table(request: Request) -> None:
    def measure(case: str) -> list[str | float]:
        name, _, variant = case.partition(":")
        adata = load(request.data, name, MOST_CELLS)
        adata = unbalanced(adata) if variant else adata
        theirs, ours = request.beside(
            case, peers.harmony, lambda embed: scored(embed(adata), adata), [np.nan] * 2, batch="batch"
        )
        return [case.replace(":", ", "), *theirs, *ours]

    names = ["Case", "Harmony: purity", "mixing", "wsvd `--batch`: purity", "mixing"]
    table_with_mean(names, map(measure, request.chosen(CASES)))


def splits_table(request: Request) -> None:
    """One run split into two batches that differ only in their share of one type."""

    def measure(name: str) -> list[str | float]:
        adata = falsely_split(load(request.data, name, MOST_CELLS))
        plain, by_batch = (fitted(adata, batch=batch).obsm["X_pca"] for batch in (None, "batch"))
        return [name, *scored(plain, adata), *scored(by_batch, adata)]

    names = ["Data", "Without `--batch`: purity", "mixing", "With it: purity", "mixing"]
    table_with_mean(names, map(measure, request.chosen(SPLIT)))


if __name__ == "__main__":
    main(__doc__, {"batches": batches_table, "splits": splits_table})
