"""Whole commands, with other ways to read and write AnnData beside ours.

    python benchmarks/stores.py elements COUNTS.h5ad     wsvd's own element IO, and anndata's
    python benchmarks/stores.py codecs COUNTS.h5ad       zarr's default codec pipeline, and its fused one
    python benchmarks/stores.py csc COUNTS.h5ad          CSC input: in memory, and sorted on disk

Each time is the best of the repeats, which take turns after one run to warm the caches.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anndata
from formats import written
from harness import header, python, row, wsvd

type Ways = dict[str, Callable[[], float]]

WITH_IMPORT = "import anndata.io, runpy; runpy.run_module('wsvd_cli', run_name='__main__')"
THROUGH_ANNDATA = """
import sys, anndata, wsvd_cli
adata = anndata.read_h5ad(sys.argv[1])
wsvd_cli.poisson_fit(adata, quiet=True)
adata.write_h5ad(sys.argv[2])
"""
FUSED = {"ZARR_CODEC_PIPELINE__PATH": "zarr.core.codec_pipeline.FusedCodecPipeline"}
BATCHED = {"ZARR_CODEC_PIPELINE__PATH": "zarr.core.codec_pipeline.BatchedCodecPipeline"}


def fit(source: Path, output: Path, *options: str, **environment: str) -> float:
    return wsvd("poisson-fit", source, output, *options, **environment).seconds


def elements(source: Path, output: Path) -> Ways:
    command = ("poisson-fit", source, "-o", output, "--quiet")
    return {
        "wsvd": partial(python, "-m", "wsvd_cli", *command),
        "the same, with anndata.io only imported": partial(python, "-c", WITH_IMPORT, *command),
        "read_h5ad, fit, write_h5ad": partial(python, "-c", THROUGH_ANNDATA, source, output),
    }


def codecs(source: Path, output: Path) -> Ways:
    store = written("zarr", partial(anndata.read_h5ad, source), output.parent)
    return {"batched": partial(fit, store, output, **BATCHED), "fused": partial(fit, store, output, **FUSED)}


def csc(source: Path, output: Path) -> Ways:
    turned = written("h5ad, CSC", partial(anndata.read_h5ad, source), output.parent)
    return {
        "CSR": partial(fit, source, output),
        "CSC": partial(fit, turned, output),
        "CSC, --memory 1GB": partial(fit, turned, output, "--memory", "1GB"),
    }


def main() -> None:
    comparisons = {function.__name__: function for function in (elements, codecs, csc)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("source", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ways = comparisons[options.comparison](options.source, Path(folder, "fitted.h5ad"))
        next(iter(ways.values()))()
        rounds = [[run() for run in ways.values()] for _ in range(options.repeats)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    header("Way", "Time", "Beside the first")
    for name, seconds in zip(ways, best, strict=True):
        row(name, f"{seconds:.2f} s", f"{seconds / best[0] - 1:+.0%}")


if __name__ == "__main__":
    main()
