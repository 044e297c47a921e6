"""What the benchmarks share: simulated files, timed runs of the command, and Markdown tables."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import old_peers

from wsvd_cli.simulate import Simulation

WORK = Path(__file__).parent / "work"
STANDARD_RECIPE = """
import sys, scanpy as sc
adata = sc.io.read_h5ad(sys.argv[1])
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)
sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
sc.pp.scale(adata, max_value=10)
sc.pp.pca(adata, n_comps=30)
adata.write_h5ad(sys.argv[2])
"""
SCANPY_ROUTES = {
    "Standard recipe": STANDARD_RECIPE,
    "With `covariance_eigh`": STANDARD_RECIPE.replace("=30", '=30, svd_solver="covariance_eigh"'),
    "Sparse, unscaled": STANDARD_RECIPE.replace("sc.pp.scale(adata, max_value=10)\n", ""),
}


@dataclass(frozen=True)
class Run:
    """One command's wall time and JSON record."""

    seconds: float
    record: dict[str, Any]

    @property
    def gigabytes(self) -> float:
        return self.record["peak_memory_bytes"] / 1e9


def simulated(folder: Path, name: str, simulation: Simulation) -> Path:
    """An h5ad file, written once."""
    path = folder / f"{name.replace(' ', '_')}.h5ad"
    if not path.exists():
        simulation.write(path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    return path


def atlas(folder: Path, cells: int) -> Path:
    """20,000 genes and about 700 non-zeros a cell, sorted by sample. The last 0.1% are a rare type."""
    return simulated(folder, f"atlas{cells}", Simulation(cells, 20_000, sorted_by_sample=True, rare=0.001))


def python(*arguments: object, **environment: str) -> float:
    """The seconds that a fresh interpreter takes."""
    began = time.perf_counter()
    command = [sys.executable, "-W", "ignore", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
    return time.perf_counter() - began


def wsvd(command: str, source: Path, output: Path, *options: object, **environment: str) -> Run:
    log = output.with_suffix(".json")
    arguments = [command, source, "-o", output, "--log", log, "--quiet", *options]
    return Run(python("-m", "wsvd_cli", *arguments, **environment), json.loads(log.read_text()))


def medians(
    repeats: int, *jobs: Callable[[], Any], warm_ups: int = 1, output: Path | None = None
) -> list[float]:
    """The seconds that each job takes. They run in turn, after rounds that are not counted.

    The `output` is removed in between, so that no job pays to replace another's.
    """
    seconds = np.empty((warm_ups + repeats, len(jobs)))
    for repeat, number in np.ndindex(seconds.shape):
        if output:
            output.unlink(missing_ok=True)
        began = time.perf_counter()
        jobs[number]()
        seconds[repeat, number] = time.perf_counter() - began
    return list(np.median(seconds[warm_ups:], axis=0))


def old_peer(name: str, **arguments: Any) -> dict[str, Any]:
    """The results and the seconds of a fit by one of `old_peers`."""
    version, *packages = old_peers.ENVIRONMENTS[name]
    uv = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", "--isolated", "--python", version]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "arrays.npz"), **arguments)
        command = [*uv, *(f"--with={package}" for package in packages), old_peers.__file__, name, path]
        subprocess.run(command, check=True, env=os.environ | {"PYENV_VERSION": version})
        with np.load(path) as file:
            return {key: value[()] for key, value in file.items()}


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))
