"""How well `project` flags novel cells and transfers labels, as Markdown tables.

    python benchmarks/mapping.py novelty labels calibration awkward --data FOLDER    (needs harmonypy)

FOLDER holds counts/NAME.h5ad, with raw counts, obs["label"] and perhaps obs["batch"]. A case NAME is split at
random, and NAME:BATCH has that batch for its reference and the others for its query. `project` is given no
option but `--labels`. The peers' scores are kept in work/scores.
"""

from functools import cache
from pathlib import Path

import label_peers
import numpy as np
import pandas as pd
from anndata import AnnData
from cases import load
from harness import header, row
from scoring import LEAST_CELLS, label_mean
from sklearn.metrics import roc_auc_score
from tables import Request, figures, fitted, main, table_with_mean

import wsvd_cli

MOST_CELLS = 5000
IN_REFERENCE = 0.6
ACROSS = [
    *(
        "kang_ifnb:CTRL",
        "baron_human_donors:human3",
        "pbmc_gated_two_labs:10x",
        "mixology_rnamix:RNAmix_celseq2",
    ),
    *(
        "kang_ifnb:STIM",
        "baron_human_donors:human1",
        "pbmc_gated_two_labs:inhouse",
        "mixology_rnamix:RNAmix_sortseq",
    ),
]
WITHIN = ["pbmc3k", "pbmc_facs", "worm_neuron", "cite_pbmc10k", "paul15"]
LEFT_OUT = ["pbmc3k", "cite_pbmc10k", "baron_human_donors", "kang_ifnb:CTRL"]
PEERS = {"ingest": label_peers.ingest, "Harmony": label_peers.harmony, "logistic": label_peers.logistic}


@cache
def split(data: Path, case: str) -> tuple[AnnData, AnnData]:
    name, _, batch = case.partition(":")
    adata = load(data, name, MOST_CELLS)
    first = (
        adata.obs["batch"] == batch if batch else np.random.default_rng(1).random(adata.n_obs) < IN_REFERENCE
    )
    return adata[first].copy(), adata[~first].copy()


@cache
def reference(data: Path, case: str, without: str | None = None) -> AnnData:
    cells = split(data, case)[0]
    return fitted(cells[cells.obs["label"] != without])


def mapped(query: AnnData, onto: AnnData, **options: str) -> pd.DataFrame:
    obs = wsvd_cli.project(query, onto, labels="label", copy=True, quiet=True, **options).obs
    return obs.assign(right=obs["wsvd_label"].astype(str) == obs["label"].astype(str))[obs["wsvd_used"]]


def thinned(adata: AnnData, share: float) -> AnnData:
    adata = adata.copy()
    adata.X.data[:] = np.random.default_rng(0).binomial(adata.X.data.astype(np.int64), share)
    adata.X.eliminate_zeros()
    return adata


def novelty_table(request: Request) -> None:
    """Each type with enough cells in the query is left out of the reference in turn."""

    def measure(case: str, label: str) -> list[str | float]:
        obs = mapped(split(request.data, case)[1], reference(request.data, case, label))
        new, flagged, sure = obs["label"] == label, obs["wsvd_novel"], obs["wsvd_label_confidence"] > 0.8
        shares = [roc_auc_score(new, obs["wsvd_novelty"]), flagged[new].mean(), flagged[~new].mean()]
        return [case, label, *100 * np.array([*shares, sure[new].mean()])]

    def labels(case: str) -> list[str]:
        sizes = split(request.data, case)[1].obs["label"].value_counts()
        return list(sizes.index[sizes >= LEAST_CELLS])

    names = [
        "Case",
        "Left out",
        "AUC, %",
        "Its cells flagged",
        "Others flagged",
        "Its cells with confidence over 0.8",
    ]
    table_with_mean(
        names, (measure(case, label) for case in request.chosen(LEFT_OUT) for label in labels(case))
    )


def labels_table(request: Request) -> None:
    """Balanced accuracy."""

    def measure(case: str) -> list[str | float]:
        known, query = split(request.data, case)
        truth = query.obs["label"].to_numpy(str)
        theirs = [
            request.peer(
                f"labels {case} {name}",
                lambda peer=peer: 100 * label_mean(peer(known, query) == truth, truth),
            )
            for name, peer in PEERS.items()
        ]
        obs = mapped(query, reference(request.data, case))
        ours = 100 * label_mean(obs["right"].to_numpy(), obs["label"])
        return [case, *theirs, ours, ours - max(theirs)]

    table_with_mean(["Case", *PEERS, "wsvd", "Lead over the best"], map(measure, request.chosen(ACROSS)))


def calibration_table(request: Request) -> None:
    """Of the labels with a confidence of 0.85 to 0.95, the percent that are right, and their number."""
    header(
        "Case",
        "Right, all counts",
        "Cells",
        "Flagged novel",
        "Right, a fifth of them",
        "Cells",
        "Flagged novel",
    )

    def scores(obs: pd.DataFrame) -> list[str]:
        near = obs["right"][obs["wsvd_label_confidence"].between(0.85, 0.95)]
        return figures(100 * near.mean(), str(len(near)), 100 * obs["wsvd_novel"].mean())

    everything: list[list[pd.DataFrame]] = []
    for case in request.chosen([*WITHIN, *ACROSS]):
        query = split(request.data, case)[1]
        everything.append(
            [mapped(cells, reference(request.data, case)) for cells in (query, thinned(query, 0.2))]
        )
        row(case, *(cell for obs in everything[-1] for cell in scores(obs)))
    row("all cells", *(cell for part in zip(*everything, strict=True) for cell in scores(pd.concat(part))))


def awkward_table(request: Request) -> None:
    """Queries of one type or of another tissue, as they come and declared a new batch."""
    data = request.data

    def of_type(case: str, label: str) -> AnnData:
        query = split(data, case)[1]
        return query[query.obs["label"] == label].copy()

    def one_type(case: str, label: str, *, known: bool) -> tuple[str, AnnData, AnnData]:
        title = f"{case}, only {label}{'' if known else ', left out'}"
        return title, of_type(case, label), reference(data, case, None if known else label)

    header("Query", "Flagged novel", "Labels right", "With `--batch`: flagged", "right")
    for title, query, onto in [
        one_type("pbmc3k", "B", known=True),
        one_type("pbmc_gated_two_labs:10x", "NK cells", known=True),
        one_type("baron_human_donors:human3", "beta", known=True),
        one_type("kang_ifnb:CTRL", "CD4+ T cells", known=True),
        one_type("pbmc3k", "B", known=False),
        one_type("pbmc3k", "NK", known=False),
        ("pancreas onto pbmc3k", load(data, "baron_human_donors"), reference(data, "pbmc3k")),
    ]:
        query.obs["run"] = "new"
        both = mapped(query, onto), mapped(query, onto, batch="run")
        row(title, *figures(*(100 * obs[name].mean() for obs in both for name in ("wsvd_novel", "right"))))


if __name__ == "__main__":
    tables = novelty_table, labels_table, calibration_table, awkward_table
    main(__doc__, {table.__name__.removesuffix("_table"): table for table in tables})
