"""A stored fit as CSV files, for R and spreadsheets."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from wsvd_cli.api.storage.reading import find_fit
from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.failures import writing
from wsvd_cli.io.write.export import write_csv
from wsvd_cli.io.write.replacing import check_unnamed_output, header_line

type Columns = dict[str, Array | None]

_OUR_COLUMNS = r"(,(PC_\d+|variance|variance_ratio|objective|sigma2|used|intercept))+"


def export(dataset: Dataset, folder: Path, key: str | None) -> None:
    """Write scores, loadings, variance, trace, cells and genes into `folder`, which is made if need be."""
    fit = find_fit(dataset, key).result()
    cells, genes = dataset.labels("obs"), dataset.labels("var")
    components = [f"PC_{number}" for number in range(1, fit.embedding.shape[1] + 1)]
    objective, sigma2 = np.array(fit.trace.objective), np.array(fit.trace.sigma2)
    tables: dict[str, tuple[str, Iterable[object], Columns]] = {
        "scores": ("cell", cells, dict(zip(components, fit.embedding.T, strict=True))),
        "loadings": ("gene", genes, dict(zip(components, fit.axes.T, strict=True))),
        "variance": (
            "component",
            components,
            {"variance": fit.variance, "variance_ratio": fit.variance_ratio},
        ),
        "trace": ("iteration", range(1, len(objective) + 1), {"objective": objective, "sigma2": sigma2}),
        "cells": ("cell", cells, {"used": fit.cells_used.astype(np.int8), "intercept": fit.cell_intercept}),
        "genes": (
            "gene",
            genes,
            {
                "used": fit.genes_used.astype(np.int8),
                "intercept": fit.gene_intercept,
                "sigma2": fit.gene_sigma2,
            },
        ),
    }
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    ours = {name for name, (corner, *_) in tables.items() if _is_exported(folder / f"{name}.csv", corner)}
    for name in tables:  # other tools write tables of scores with our header, but no trace or variances
        check_unnamed_output(folder / f"{name}.csv", name in ours and bool(ours & {"trace", "variance"}))
    for name, (corner, labels, columns) in tables.items():
        present = {title: column for title, column in columns.items() if column is not None}
        write_csv(
            folder / f"{name}.csv", [corner, *present], labels, np.stack(list(present.values()), axis=1)
        )


def _is_exported(path: Path, corner: str) -> bool:
    return re.fullmatch(corner + _OUR_COLUMNS, header_line(path) or "") is not None
