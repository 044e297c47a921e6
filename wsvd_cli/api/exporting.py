"""A stored fit as CSV files, for R and spreadsheets."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from wsvd_cli.api.slots import load_fit
from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.write.atomic import check_output
from wsvd_cli.io.write.export import write_csv

Columns = dict[str, Array | None]


def export(dataset: Dataset, folder: Path, key: str | None) -> None:
    """Write scores, loadings, variance, trace, cells and genes into `folder`, which is made if need be."""
    fit = load_fit(dataset, key)
    cells, genes = dataset.labels("obs"), dataset.labels("var")
    components = [f"PC_{number}" for number in range(1, fit.scores.shape[1] + 1)]
    objective, sigma2 = np.array(fit.trace.objective), np.array(fit.trace.sigma2)
    tables: dict[str, tuple[str, Iterable[object], Columns]] = {
        "scores": ("cell", cells, dict(zip(components, fit.scores.T, strict=True))),
        "loadings": ("gene", genes, dict(zip(components, fit.loadings.T, strict=True))),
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
    folder.mkdir(parents=True, exist_ok=True)
    for name in tables:
        check_output(folder / f"{name}.csv")
    for name, (corner, labels, columns) in tables.items():
        present = {title: column for title, column in columns.items() if column is not None}
        write_csv(
            folder / f"{name}.csv", [corner, *present], labels, np.stack(list(present.values()), axis=1)
        )
