"""Whole commands on our own code, and with a library in its place, as a Markdown table.

    python benchmarks/libraries.py vectors    the count model's passes in numpy and plain numba loops
    python benchmarks/libraries.py cholesky   small systems by LAPACK, through scipy's batched functions
    python benchmarks/libraries.py dask       a sweep as ordinary Dask tasks

The stand-ins are in stand_ins.py. Each figure is the best of --repeats runs, after one on a small file.
"""

import argparse
import json
from pathlib import Path

from harness import WORK, atlas, header, python, row

STAND_INS = Path(__file__).with_name("stand_ins.py")


def compare(stand_in: str, options: argparse.Namespace, command: str, *flags: object) -> None:
    def run(variant: str, cells: int) -> float:
        files = atlas(options.folder, cells), "-o", options.folder / "libraries.h5ad", "--log", log
        return python(STAND_INS, variant, *command.split(), *files, "--quiet", *flags)

    log, seconds, objectives = options.folder / "libraries.json", [], []
    for variant in ("ours", stand_in):
        run(variant, min(options.cells, 2000))
        seconds.append(min(run(variant, options.cells) for _ in range(options.repeats)))
        objectives.append(json.loads(log.read_text())["iterations"][-1]["objective"])
    figures = *(f"{taken:.1f}" for taken in seconds), f"{seconds[1] / seconds[0] - 1:+.0%}"
    row(stand_in, f"`{command}`", *figures, f"{abs(objectives[1] / objectives[0] - 1):.0e}")


def vectors(options: argparse.Namespace) -> None:
    compare("vectors", options, "poisson-fit")


def cholesky(options: argparse.Namespace) -> None:
    compare("cholesky", options, "poisson-fit")
    compare("cholesky", options, "fit")


def dask(options: argparse.Namespace) -> None:
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        compare("dask", options, "poisson-fit", "--scheduler", client.scheduler.address)


def main() -> None:
    parts = {part.__name__: part for part in (vectors, cholesky, dask)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--cells", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=WORK)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    header("Part", "Command", "Ours, seconds", "Library, seconds", "Cost", "Difference in objective")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
