"""Compile the kernels, by running each command on a little simulated data."""

import logging
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy import sparse
from scipy.io import mmwrite

from wsvd_cli import simulate

_COMMANDS = (
    "poisson-fit counts.h5ad --batch batch --covariate depth -o fit.h5ad",
    "project counts.h5ad --reference fit.h5ad -o out.h5ad",
    "impute fit.h5ad --sd --log-normalize -o out.h5ad",
    "poisson-fit counts.csv --cells-in rows --dispersion common -o fit.h5ad",
    "poisson-fit mtx --dispersion none --penalty 0 --no-cell-intercept -k 3 -o fit.h5ad",
    "report fit.h5ad -o report.html",
    # The counts are many enough for single precision, which a small --tol rules out.
    "fit counts.h5ad -k 3 --max-iter 3 -o fit.h5ad",
    "fit counts.h5ad -k 3 --max-iter 3 --tol 1e-6 -o fit.h5ad",
    "fit counts.h5ad --se-layer se --zeros-missing --transform none -k 3 --max-iter 3 -o fit.h5ad",
    "ppca counts.h5ad -o fit.h5ad",
    "fit gaps.csv --se errors.csv -o fit.h5ad",
    "project gaps.csv --se errors.csv --reference fit.h5ad -o out.h5ad",
    "impute gaps.csv --sd -o out.h5ad",
    "impute gaps.csv --model ppca --sd -o out.h5ad",
    "impute counts.h5ad --zeros-missing -k 3 --max-iter 3 --sd -o out.h5ad",
)


def compile_everything(app: typer.Typer) -> None:
    """Fill numba's cache. What the commands would say about the made-up data is dropped."""
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _write_inputs()
            for command in _COMMANDS:
                app([*command.split(), "--quiet"], standalone_mode=False)
    finally:
        logging.disable(logging.NOTSET)


def _write_inputs() -> None:
    adata = simulate.counts(1000, 1000, nonzeros=30, types=3, batches=2)
    counts = sparse.csr_array(adata.X)
    adata.layers["se"] = counts.sqrt()
    adata.write_h5ad("counts.h5ad")
    table = pd.DataFrame(counts.toarray(), adata.obs_names, adata.var_names)
    table.to_csv("counts.csv")
    Path("mtx").mkdir()
    mmwrite("mtx/matrix.mtx", counts.T)
    Path("mtx/barcodes.tsv").write_text("\n".join(adata.obs_names))
    Path("mtx/genes.tsv").write_text("\n".join(adata.var_names))
    values = table[table.sum().nlargest(40).index].apply(np.log1p)
    values.mask(np.random.default_rng(0).random(values.shape) < 0.2).to_csv("gaps.csv")
    (0.1 + values / 10).to_csv("errors.csv")
