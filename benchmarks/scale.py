"""Time and peak memory of the commands on simulated atlases, as Markdown tables.

    python benchmarks/scale.py sizes [--cells 3000 100000 1000000] [--memory 4GB]
    python benchmarks/scale.py dask  [--cells 100000] [--workers 2]

An atlas has 20,000 genes and about 700 non-zeros a cell, is sorted by sample, and ends with a rare type
that is 0.1% of its cells. It is written once to --folder; a million cells need 18 GB there with the outputs.
Each run is a fresh process with compiled kernels, timed from outside; peak memory is its own VmHWM.
"""

import argparse
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from anndata.io import read_elem
from harness import WORK, Run, atlas, header, row, wsvd

from wsvd_cli.engine.resources import peak_memory

COMMANDS = ["poisson-fit", "impute", "project", "report", "export", "fit", "ppca"]
IMPUTED_GENES = ",".join(f"gene{number}" for number in range(1, 101))
REFERENCE_CELLS = 4000


def element(path: Path, key: str) -> Any:
    with h5py.File(path) as file:
        return read_elem(file[key])


def difference(path: Path, expected: np.ndarray) -> str:
    """How far a file's scores are from others, relative to their size."""
    return f"{np.linalg.norm(element(path, 'obsm/X_pca') - expected) / np.linalg.norm(expected):.1e}"


def run_commands(folder: Path, cells: int, memory: str, commands: list[str]) -> dict[str, Run]:
    """`impute`, `report` and `export` read what `poisson-fit` wrote, so that always runs."""
    counts, fitted, other = atlas(folder, cells), folder / "fitted.h5ad", folder / "other.h5ad"
    arguments: dict[str, tuple[Any, ...]] = {
        "poisson-fit": (counts, fitted),
        "impute": (fitted, other, "--only", IMPUTED_GENES),
        "project": (counts, other, "--reference", folder / "reference.h5ad"),
        "report": (fitted, folder / "report.html", "--color", "label"),
        "export": (fitted, folder / "tables"),
        "fit": (counts, other),
        "ppca": (counts, other),
    }
    runs = {}
    for command in dict.fromkeys(["poisson-fit", *commands]):
        runs[command] = wsvd(command, *arguments[command], "--memory", memory)
        other.unlink(missing_ok=True)
    fitted.unlink()
    return runs


def sizes(options: argparse.Namespace) -> None:
    """Each command at each size."""
    wsvd("poisson-fit", atlas(options.folder, REFERENCE_CELLS), options.folder / "reference.h5ad")
    run_commands(options.folder, REFERENCE_CELLS, options.memory, options.commands)  # compiles the kernels
    header("Cells", *(f"`{command}`" for command in dict.fromkeys(["poisson-fit", *options.commands])))
    for cells in options.cells:
        runs = run_commands(options.folder, cells, options.memory, options.commands)
        row(f"{cells:,}", *(f"{run.seconds:.1f} s, {run.gigabytes:.2f} GB" for run in runs.values()))


def dask(options: argparse.Namespace) -> None:
    """One-thread workers against as many threads. The bytes are those of all sweeps, over the iterations."""
    from distributed import Client

    counts, fitted = atlas(options.folder, options.cells), options.folder / "fitted.h5ad"
    header(
        "Run", "Seconds", "Iterations", "MB moved an iteration", "Worker's peak GB", "Difference in scores"
    )
    with Client(
        n_workers=options.workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        on_cluster = ("--scheduler", client.scheduler.address)
        for command in options.commands:
            wsvd(command, atlas(options.folder, REFERENCE_CELLS), fitted, *on_cluster)  # loads the kernels
            run = wsvd(command, counts, fitted, "--threads", options.workers)
            row(f"`{command}`, threads", f"{run.seconds:.1f}", run.record["fit"]["n_iter"], "", "", "")
            expected = element(fitted, "obsm/X_pca")
            run = wsvd(command, counts, fitted, *on_cluster)
            iterations = run.record["fit"]["n_iter"]
            moved = sum(map(sum, run.record["cluster"]["bytes_by_sweep"].values())) / iterations
            peak = max(client.run(peak_memory).values())
            figures = f"{run.seconds:.1f}", iterations, f"{moved / 1e6:.1f}", f"{peak / 1e9:.2f}"
            row(f"`{command}`, workers", *figures, difference(fitted, expected))
    fitted.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choices = parser.add_subparsers(required=True)
    parts = {part: choices.add_parser(part.__name__, help=part.__doc__) for part in (sizes, dask)}
    for part, arguments in parts.items():
        arguments.set_defaults(run=part)
        arguments.add_argument("--folder", type=Path, default=WORK)
    parts[sizes].add_argument("--cells", type=int, nargs="+", default=[3000, 10**5, 10**6])
    parts[sizes].add_argument("--commands", nargs="*", choices=COMMANDS, default=COMMANDS)
    parts[sizes].add_argument("--memory", default="4GB")
    parts[dask].add_argument("--cells", type=int, default=100_000)
    parts[dask].add_argument("--commands", nargs="+", default=["poisson-fit"])
    parts[dask].add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    options.run(options)


if __name__ == "__main__":
    main()
