"""The whole of `poisson-fit`, with wsvd's scanner of numbers and with a library's in its place.

    pip install pyarrow polars
    python benchmarks/parsers.py FOLDER [--cells 20000] [--repeats 3]

The libraries get the same chunks on the same threads. They get a table as one long column, so that they
pay nothing for its width. They are spared the checks that they lack: of a row's length and, in scipy, of
what follows a number.
"""

import argparse
import io
import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

INPUTS = {"mtx folder, gzipped": ("pyarrow", "polars", "scipy"), "CSV, genes × cells": ("pyarrow", "polars")}
CSV_CELLS = 5000


def columns_by_pyarrow(text: bytes, types: list[str]) -> list[np.ndarray]:
    from pyarrow import csv, py_buffer

    names = list("abc")[: len(types)]
    table = csv.read_csv(
        py_buffer(text),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        csv.ParseOptions(delimiter=" "),
        csv.ConvertOptions(column_types=dict(zip(names, types, strict=True))),
    )
    return [np.from_dlpack(column.chunk(0)) for column in table.columns]  # to_numpy would import pandas


def columns_by_polars(text: bytes, types: list[str]) -> list[np.ndarray]:
    import polars

    schema = {str(at): getattr(polars, name.title()) for at, name in enumerate(types)}
    return [
        column.to_numpy() for column in polars.read_csv(text, has_header=False, separator=" ", schema=schema)
    ]


def entries_by_scipy(text: bytes, shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Under a banner of our own, as mmread takes 1e+05 for 1 under "integer"."""
    from scipy.io import mmread

    banner = b"%%%%MatrixMarket matrix coordinate real general\n%d %d %d\n" % (*shape, text.count(b"\n"))
    matrix = mmread(io.BytesIO(banner + text), spmatrix=False)
    return matrix.row, matrix.col, matrix.data.astype(np.float32)


def use(library: str) -> None:
    from wsvd_cli.io.text.mtx import entries
    from wsvd_cli.io.text.table import batch

    read = {"pyarrow": columns_by_pyarrow, "polars": columns_by_polars}.get(library)

    def numbers(text: bytes, width: int, separator: str) -> np.ndarray:
        return read(text.replace(separator.encode(), b"\n"), ["float64"])[0].reshape(-1, width)

    def counts(text: bytes, _: Any) -> tuple[np.ndarray, ...]:
        rows, columns, values = read(text, ["int32", "int32", "float32"])
        return rows - 1, columns - 1, values

    batch.parse_numbers, entries.parse_counts = numbers, counts if read else entries_by_scipy


def main() -> None:
    from formats import DENSE, written
    from harness import header, python, row

    from wsvd_cli import simulate

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    header("Input", "Cells", "Parser", "Seconds", "Against ours")
    for name, libraries in INPUTS.items():
        cells = min(options.cells, CSV_CELLS) if name in DENSE else options.cells
        path = written(name, partial(simulate.counts, cells, 20_000), options.folder / f"{cells}x20000")
        command, seconds = ["poisson-fit", path, "-o", options.folder / "fit.h5ad", "--quiet"], {}
        for library in ("wsvd", *libraries):
            seconds[library] = min(
                python(__file__, "with", library, *command) for _ in range(options.repeats)
            )
            row(
                name,
                f"{cells:,}",
                library,
                f"{seconds[library]:.2f}",
                f"{seconds[library] / seconds['wsvd'] - 1:+.0%}",
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["with"]:
        if sys.argv[2] != "wsvd":
            use(sys.argv[2])
        del sys.argv[1:3]
        runpy.run_module("wsvd_cli", run_name="__main__")
    else:
        main()
