"""Where the time goes, over shapes, formats and both interfaces, as Markdown tables.

    python benchmarks/wide.py shapes                    each model's command, on data of unusual shapes
    python benchmarks/wide.py python  [--cells N ...]   each Python function
    python benchmarks/wide.py formats [--cells N ...]   one command on each input format
    python benchmarks/wide.py compiling                 each command with no kernels compiled

Times are single runs, in seconds, on simulated counts. A million cells need 50 GB in --folder.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import anndata
from formats import DENSE, FORMATS, written
from harness import SCANPY_ROUTES, WORK, atlas, header, in_fresh_process, python, row, simulated, wsvd

import wsvd_cli
from wsvd_cli.simulate import Simulation

MODELS = ["poisson-fit", "fit", "ppca"]
SHAPES = {
    "deep plates": Simulation(3000, 20_000, nonzeros=8000),
    "very shallow": Simulation(20_000, 15_000, nonzeros=100),
    "a 300-gene panel": Simulation(300_000, 300, nonzeros=60),
    "few cells": Simulation(300, 30_000, nonzeros=5000),
    "many features": Simulation(10_000, 300_000, nonzeros=5000),
    "2,000 batches": Simulation(40_000, 14_000, batches=2000),
}
IMPUTED_GENES = [f"gene{number}" for number in range(1, 101)]
SMALL, MOST_DENSE = 3000, 100_000  # cells


def figures(*seconds: float) -> list[str]:
    return [f"{value:.{0 if value >= 20 else 1}f}" for value in seconds]


def shapes(options: argparse.Namespace) -> None:
    """Where there are batches, only `poisson-fit` is told of them."""
    header("Data", "Cells × features", *(f"`{command}`" for command in options.models), "scanpy, sparse")
    for name, simulation in SHAPES.items():
        path, seconds = simulated(options.folder, name, simulation), []
        for command in options.models:
            design = ["--batch", "batch"] if simulation.batches > 1 and command == "poisson-fit" else []
            seconds.append(wsvd(command, path, options.output, *design).seconds)
            options.output.unlink()
        seconds.append(python("-c", SCANPY_ROUTES["Sparse, unscaled"], path, options.output))
        options.output.unlink()
        row(name, f"{simulation.cells:,} × {simulation.genes:,}", *figures(*seconds))


def time_functions(path: Path, small: Path, model: str) -> list[float]:
    """A fit, then `impute` and `project` with it. A first round on a small file loads all that they need."""
    fit, reference = getattr(wsvd_cli, model.replace("-", "_")), anndata.read_h5ad(small)
    for adata in (reference, anndata.read_h5ad(path)):
        seconds = []
        project = partial(wsvd_cli.project, reference=reference, key_added="projected")
        for function in (fit, partial(wsvd_cli.impute, only=IMPUTED_GENES), project):
            began = time.perf_counter()
            function(adata, quiet=True)
            seconds.append(time.perf_counter() - began)
    return seconds


def functions(options: argparse.Namespace) -> None:
    header("Cells", "Function", "Fitting", "`impute`, 100 genes", "`project`")
    for cells in options.cells:
        for model in options.models:
            files = atlas(options.folder, cells), atlas(options.folder, SMALL)
            row(
                f"{cells:,}",
                f"`{model.replace('-', '_')}`",
                *figures(*in_fresh_process(time_functions, *files, model)),
            )


def formats(options: argparse.Namespace) -> None:
    """`ppca -k 10` is the quickest fit, so the format matters most to it."""
    header("Input", *(f"{cells:,} cells" for cells in options.cells))
    for name in FORMATS:
        times = []
        for cells in options.cells:
            if name in DENSE and cells > MOST_DENSE:
                times.append("")
                continue
            counts = partial(anndata.read_h5ad, atlas(options.folder, cells))
            path = in_fresh_process(written, name, counts, options.folder / f"formats{cells}")
            run = wsvd("ppca", path, options.output, "-k", 10)
            options.output.unlink()
            stages = run.record["timings"]
            reading = stages["reading"] + stages["checking values"]
            times.append("{} ({}, {})".format(*figures(run.seconds, reading, stages["writing"])))
        row(name, *times)


def compiling(options: argparse.Namespace) -> None:
    counts, fitted = atlas(options.folder, SMALL), options.folder / "reference.h5ad"
    wsvd("poisson-fit", counts, fitted)
    commands = dict.fromkeys(MODELS, (counts, options.output)) | {
        "impute": (fitted, options.output, "--only", ",".join(IMPUTED_GENES)),
        "project": (counts, options.output, "--reference", fitted),
        "report": (fitted, options.folder / "report.html"),
        "export": (fitted, options.folder / "tables"),
    }
    header("Command", "First run", "Second run")
    for command, arguments in commands.items():
        with tempfile.TemporaryDirectory() as empty:
            runs = [wsvd(command, *arguments, NUMBA_CACHE_DIR=empty) for _ in range(2)]
        row(f"`{command}`", *figures(*(run.seconds for run in runs)))


def main() -> None:
    tables = {
        "shapes": shapes,
        "python": functions,
        "formats": formats,
        "compiling": compiling,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--cells", type=int, nargs="+", default=[SMALL, 100_000, 1_000_000])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--folder", type=Path, default=WORK)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    options.output = options.folder / "out.h5ad"
    for command in options.models:  # compiles the kernels
        wsvd(command, atlas(options.folder, SMALL), options.output)
    for name in options.tables:
        tables[name](options)
        print()


if __name__ == "__main__":
    main()
