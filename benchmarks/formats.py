"""Writers of counts in each input format, for the benchmarks to read back."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from anndata import AnnData
from isal import igzip
from scipy import sparse
from scipy.io import mmwrite


def _csc(adata: AnnData, path: Path) -> None:
    AnnData(adata.X.tocsc(), adata.obs, adata.var).write_h5ad(path)


def _dense(adata: AnnData, path: Path) -> None:
    adata.write_h5ad(path, as_dense=["X"])


def _tenx(adata: AnnData, path: Path) -> None:
    with h5py.File(path, "w") as file:
        group, matrix = file.create_group("matrix"), adata.X
        for name in ("data", "indices", "indptr"):
            values = getattr(matrix, name).astype(np.int32 if name == "data" else np.int64)
            group.create_dataset(name, data=values, chunks=True, compression=1, shuffle=True)
        group["shape"], group["barcodes"] = adata.shape[::-1], adata.obs_names.to_numpy("S")
        group["features/id"] = group["features/name"] = adata.var_names.to_numpy("S")


def _mtx(adata: AnnData, folder: Path, packed: bool) -> None:
    """As Cell Ranger writes them: gzipped from version 3 on, and plain before."""
    opener: Any = igzip.open if packed else open
    suffix, genes, kind = (".gz", "features", "\tGene Expression") if packed else ("", "genes", "")
    folder.mkdir()
    with opener(folder / f"matrix.mtx{suffix}", "wb") as file:
        mmwrite(file, adata.X.T.astype(np.int32))
    with opener(folder / f"barcodes.tsv{suffix}", "wt") as file:
        file.writelines(f"{name}\n" for name in adata.obs_names)
    with opener(folder / f"{genes}.tsv{suffix}", "wt") as file:
        file.writelines(f"{name}\t{name}{kind}\n" for name in adata.var_names)


def _csv(adata: AnnData, path: Path) -> None:
    """Genes × cells. Each run of zeros is made at once, as pandas would take an hour over a large table."""
    by_gene = sparse.csc_array(adata.X)
    with path.open("w") as file:
        file.write(",".join(["", *adata.obs_names]) + "\n")
        for gene, name in enumerate(adata.var_names):
            entries = slice(*by_gene.indptr[gene : gene + 2])
            *gaps, last = (np.diff(by_gene.indices[entries], prepend=-1, append=adata.n_obs) - 1).tolist()
            counts = by_gene.data[entries].astype(int).tolist()
            fields = [f"{',0' * gap},{count}" for gap, count in zip(gaps, counts, strict=True)]
            file.write("".join([name, *fields, ",0" * last, "\n"]))


FORMATS: dict[str, tuple[str, Callable[[AnnData, Path], None]]] = {
    "h5ad": ("counts.h5ad", AnnData.write_h5ad),
    "h5ad, gzipped": ("packed.h5ad", partial(AnnData.write_h5ad, compression="gzip", compression_opts=1)),
    "h5ad, CSC": ("csc.h5ad", _csc),
    "h5ad, dense": ("dense.h5ad", _dense),
    "zarr": ("counts.zarr", AnnData.write_zarr),
    "10x h5": ("matrix.h5", _tenx),
    "mtx folder, gzipped": ("tenx", partial(_mtx, packed=True)),
    "mtx folder, plain": ("tenx_v2", partial(_mtx, packed=False)),
    "CSV, genes × cells": ("counts.csv", _csv),
}
DENSE = ("h5ad, dense", "CSV, genes × cells")


def written(name: str, counts: Callable[[], AnnData], folder: Path) -> Path:
    """The counts in the format `name`, written once."""
    file, write = FORMATS[name]
    if not (folder / file).exists():
        (folder / "partial").mkdir(parents=True, exist_ok=True)
        write(counts(), folder / "partial" / file)
        (folder / "partial" / file).rename(folder / file)
    return folder / file
