"""What it costs to give a study as its samples, and not as one file: python benchmarks/samples.py"""

import argparse
import json
from pathlib import Path

import anndata
import numpy as np
from harness import WORK, atlas, header, python, row


def write_samples(whole: Path, folder: Path, count: int, shuffled: bool) -> Path:
    """Equal runs of the file's cells, and their sheet. `shuffled` gives each its own order of genes."""
    sheet = folder / "samples.csv"
    if not sheet.exists():
        folder.mkdir(exist_ok=True)
        adata, rng = anndata.read_h5ad(whole), np.random.default_rng(0)
        del adata.obs["sample"]
        for number, cells in enumerate(np.array_split(np.arange(adata.n_obs), count)):
            sample = adata[cells, rng.permutation(adata.n_vars) if shuffled else slice(None)].copy()
            sample.X.sort_indices()
            sample.write_h5ad(folder / f"{number}.h5ad")
        sheet.write_text("sample,path\n" + "".join(f"{n},{n}.h5ad\n" for n in range(count)))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=20)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    whole, count, log = atlas(WORK, options.cells), options.samples, WORK / "samples.json"
    same, shuffled = (
        write_samples(whole, WORK / f"{whole.stem}_{count}_{order}", count, order == "shuffled")
        for order in ("same", "shuffled")
    )
    cases = {
        "one file": [whole],
        f"{count} samples": ["--samples", same],
        f"{count} samples, `--log-normalize`": ["--samples", same, "--log-normalize"],
        f"{count} samples, each with its genes in another order": ["--samples", shuffled],
    }
    header("Input", "Command, s", "Reading, s", "Writing, s")
    for name, source in cases.items():
        (output := WORK / "samples.h5ad").unlink(missing_ok=True)
        seconds = python("-m", "wsvd_cli", "poisson-fit", *source, "-o", output, "--log", log, "--quiet")
        timings = json.loads(log.read_text())["timings"]
        row(name, *(f"{value:.1f}" for value in (seconds, timings["reading"], timings["writing"])))


if __name__ == "__main__":
    main()
