"""Time and peak memory of wsvd's readers beside scanpy's, on simulated counts.

    python benchmarks/reading.py FOLDER [--cells 20000] [--genes 20000] [--threads N] [--repeats 3]

The files are written to FOLDER once. Every read runs in a fresh process, after imports and a read of a tiny
file of the same format. The time is the best of the repeats, and the memory is the peak above that start.
"""

import argparse
import gzip
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from wsvd_cli.engine.resources import peak_memory, thread_limit

FORMATS = {
    "mtx folder, gzipped": ("tenx", "read_10x_mtx"),
    "mtx folder, plain": ("tenx_v2", "read_10x_mtx"),
    "CSV, genes × cells": ("counts.csv", "read_csv"),
    "h5ad": ("counts.h5ad", "read_h5ad"),
    "h5ad, gzipped": ("packed.h5ad", "read_h5ad"),
}
CSV_CELLS = 5000  # scanpy holds a table densely


def write_files(folder: Path, cells: int, genes: int) -> None:
    from scipy.io import mmwrite

    from wsvd_cli import simulate

    adata = simulate.counts(cells, genes)
    folder.mkdir(parents=True, exist_ok=True)
    adata.write_h5ad(folder / "packed.h5ad", compression="gzip")
    adata[:CSV_CELLS].to_df().T.astype(np.int32).to_csv(folder / "counts.csv")
    barcodes = "".join(f"{name}\n" for name in adata.obs_names).encode()
    for name, suffix, gene_file, kind, opener in (
        ("tenx", ".gz", "features", "\tGene Expression", partial(gzip.open, compresslevel=4)),
        ("tenx_v2", "", "genes", "", open),
    ):
        (folder / name).mkdir(exist_ok=True)
        with opener(folder / name / f"matrix.mtx{suffix}", "wb") as file:
            mmwrite(file, adata.X.T.astype(np.int32))
        with opener(folder / name / f"barcodes.tsv{suffix}", "wb") as file:
            file.write(barcodes)
        with opener(folder / name / f"{gene_file}.tsv{suffix}", "wb") as file:
            file.write("".join(f"{gene}\t{gene}{kind}\n" for gene in adata.var_names).encode())
    adata.write_h5ad(folder / "counts.h5ad")


def read_with_wsvd(path: Path, threads: int) -> Any:
    from wsvd_cli.io.reading import ReadOptions, open_dataset

    with open_dataset(path, ReadOptions(), memory=2**40, scratch=path.parent, threads=threads) as dataset:
        dataset.labels("obs"), dataset.labels("var")
        return dataset.matrix().read(0, dataset.shape[0]).data


def read_with_scanpy(path: Path, function: str) -> Any:
    import scanpy

    matrix = getattr(scanpy, function)(path).X
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def measure(read: Callable[[Path], Any], tiny: Path, path: Path) -> tuple[float, int, float]:
    """Seconds, peak bytes, and the sum of the values as a check."""
    read(tiny)
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    values = read(path)
    return time.perf_counter() - began, peak_memory() - before, values.sum(dtype=np.float64)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    for name, default in (("cells", 20_000), ("genes", 20_000), ("threads", thread_limit()), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    tiny, large = options.folder / "tiny", options.folder / f"{options.cells}x{options.genes}"
    for folder, shape in ((tiny, (50, 2000)), (large, (options.cells, options.genes))):
        if not (folder / "counts.h5ad").exists():
            in_fresh_process(write_files, folder, *shape)
    print("| Input | wsvd | scanpy | Speed-up | wsvd memory | scanpy memory |\n|---|---|---|---|---|---|")
    for label, (name, function) in FORMATS.items():
        readers = (
            partial(read_with_wsvd, threads=options.threads),
            partial(read_with_scanpy, function=function),
        )
        (ours, our_peak, our_sum), (theirs, their_peak, their_sum) = (
            min(in_fresh_process(measure, read, tiny / name, large / name) for _ in range(options.repeats))
            for read in readers
        )
        if our_sum != their_sum:
            raise SystemExit(f"{name}: the readers disagree, with totals of {our_sum} and {their_sum}")
        print(
            f"| {label} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}× "
            f"| {our_peak / 1e6:,.0f} MB | {their_peak / 1e6:,.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
