"""Write the simulated files in this folder: python example_data/make.py"""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from anndata import AnnData

from wsvd_cli import simulate

HERE = Path(__file__).parent


def write_counts() -> None:
    """One simulation, split into an h5ad file and a Cell Ranger folder that share their genes."""
    data = simulate.counts(1000, 600, nonzeros=200, types=5, programmes=2, batches=2)
    data.obs, data.var = data.obs[["label", "batch"]], data.var[[]]
    data[:700].copy().write_h5ad(HERE / "counts.h5ad", compression="gzip")
    write_tenx(data[700:], HERE / "tenx")


def write_study() -> None:
    """Four samples in two formats, each with a batch effect and its own mix of types."""
    data = simulate.counts(1000, 600, nonzeros=300, types=5, programmes=0, batches=4)
    folder, rng = HERE / "study", np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    barcodes = sorted({"".join(rng.choice(list("ACGT"), 16)) + "-1" for _ in range(3000)})
    sheet = pd.DataFrame(
        {
            "sample": ["control1", "control2", "treated1", "treated2"],
            "path": ["control1", "control2.h5ad", "treated1", "treated2.h5ad"],
            "condition": ["control", "control", "treated", "treated"],
        }
    )
    cells = []
    for batch, name, path in zip(
        data.obs["batch"].cat.categories, sheet["sample"], sheet["path"], strict=True
    ):
        sample = data[data.obs["batch"] == batch].copy()
        sample.obs_names = np.sort(rng.choice(barcodes, sample.n_obs, replace=False))
        cells.append(sample.obs[["label"]].assign(sample=name))
        sample.obs, sample.var = sample.obs[[]], sample.var[[]]
        if path.endswith(".h5ad"):
            sample.write_h5ad(folder / path, compression="gzip")
        else:
            write_tenx(sample, folder / path)
    sheet.to_csv(folder / "samples.csv", index=False)
    pd.concat(cells)[["sample", "label"]].to_csv(folder / "cells.csv", index_label="barcode")


def write_tenx(data: AnnData, folder: Path) -> None:
    matrix = io.BytesIO()
    scipy.io.mmwrite(matrix, data.X.T.astype(np.int64))
    features = "".join(f"SIM{n:06}\t{name}\tGene Expression\n" for n, name in enumerate(data.var_names, 1))
    files = {
        "matrix.mtx.gz": matrix.getvalue(),
        "features.tsv.gz": features.encode(),
        "barcodes.tsv.gz": "".join(f"{name}\n" for name in data.obs_names).encode(),
    }
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(gzip.compress(content, mtime=0))


def write_tables() -> None:
    """A matrix of rank 3, once with a fifth of it missing, and once with noise of known size."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(80, 3)) * [1.0, 0.7, 0.5] @ rng.normal(size=(3, 50))
    intensities = signal + rng.uniform(16, 24, 50) + rng.normal(0, 0.3, signal.shape)
    intensities[rng.random(signal.shape) < 0.2] = np.nan
    errors = 0.1 + rng.exponential(1, signal.shape)
    effects = rng.normal(signal, np.hypot(errors, 0.3))
    cells = pd.Index([f"cell{n}" for n in range(1, 81)], name="cell")
    proteins = [f"protein{n}" for n in range(1, 51)]
    for name, values in {"proteins": intensities, "effects": effects, "effects_se": errors}.items():
        pd.DataFrame(values, cells, proteins).to_csv(HERE / f"{name}.csv", float_format="%.3f", na_rep="NA")


if __name__ == "__main__":
    write_counts()
    write_study()
    write_tables()
