"""Time and peak memory of wsvd's readers beside scanpy's, on simulated counts.

    python benchmarks/reading.py FOLDER [--cells 20000] [--genes 20000] [--threads N] [--repeats 3]

The files are written to FOLDER once. Every read runs in a fresh process, after imports and a read of a tiny
file of the same format. The time is the best of the repeats, and the memory is the peak above that start.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from formats import DENSE, written
from harness import header, in_fresh_process, row

from wsvd_cli import simulate
from wsvd_cli.engine.resources import peak_memory, thread_limit

READERS = {
    "mtx folder, gzipped": "read_10x_mtx",
    "mtx folder, plain": "read_10x_mtx",
    "CSV, genes × cells": "read_csv",
    "h5ad": "read_h5ad",
    "h5ad, gzipped": "read_h5ad",
}
CSV_CELLS = 5000  # scanpy holds a table densely


def simulated_file(name: str, folder: Path, cells: int, genes: int) -> Path:
    cells = min(cells, CSV_CELLS) if name in DENSE else cells
    return in_fresh_process(
        written, name, partial(simulate.counts, cells, genes), folder / f"{cells}x{genes}"
    )


def read_with_wsvd(path: Path, threads: int) -> Any:
    from wsvd_cli.io.options import ReadOptions
    from wsvd_cli.io.reading import open_dataset

    with open_dataset(path, ReadOptions(), memory=2**40, scratch=path.parent, threads=threads) as dataset:
        dataset.labels("obs"), dataset.labels("var")
        return dataset.matrix().read(0, dataset.shape[0]).data


def read_with_scanpy(path: Path, function: str) -> Any:
    import scanpy

    matrix = getattr(scanpy.io, function)(path).X
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def measure(read: Callable[[Path], Any], tiny: Path, path: Path) -> tuple[float, int, float]:
    """Seconds, peak bytes, and the sum of the values as a check."""
    read(tiny)
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    values = read(path)
    return time.perf_counter() - began, peak_memory() - before, values.sum(dtype=np.float64)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    for name, default in (("cells", 20_000), ("genes", 20_000), ("threads", thread_limit()), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    header("Input", "wsvd", "scanpy", "Speed-up", "wsvd memory", "scanpy memory")
    for name, function in READERS.items():
        files = [
            simulated_file(name, options.folder, *shape)
            for shape in ((50, 2000), (options.cells, options.genes))
        ]
        readers = (
            partial(read_with_wsvd, threads=options.threads),
            partial(read_with_scanpy, function=function),
        )
        (ours, our_peak, our_sum), (theirs, their_peak, their_sum) = (
            min(in_fresh_process(measure, read, *files) for _ in range(options.repeats)) for read in readers
        )
        if our_sum != their_sum:
            raise SystemExit(f"{name}: the readers disagree, with totals of {our_sum} and {their_sum}")
        peaks = (f"{peak / 1e6:,.0f} MB" for peak in (our_peak, their_peak))
        row(name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}×", *peaks)


if __name__ == "__main__":
    main()
