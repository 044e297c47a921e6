"""A study from its sheet to a file, beside scanpy with Harmony: python benchmarks/samples.py"""

import argparse
from pathlib import Path

import anndata
from harness import WORK, header, python, row, simulated, wsvd

from wsvd_cli.simulate import Simulation

SCANPY = """
import sys, pathlib, anndata, pandas, scanpy as sc
sheet = pathlib.Path(sys.argv[1])
paths = pandas.read_csv(sheet, dtype=str).set_index("sample")["path"]
samples = {{name: sc.io.read_h5ad(sheet.parent / path) for name, path in paths.items()}}
adata = anndata.concat(samples, label="sample")
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)
sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True, batch="obs.sample")
{scale}
sc.pp.pca(adata, n_comps=30)
{harmony}
adata.write_h5ad(sys.argv[2])
"""
SCALE = "sc.pp.scale(adata, max_value=10)"
OWN_HARMONY = 'sc.pp.harmony_integrate(adata, "obs.sample")'
HARMONYPY = """
from harmonypy import run_harmony
adata.obsm["harmony"] = run_harmony(adata.obsm["X_pca"], adata.obs, "sample", verbose=False).Z_corr
"""


def write_samples(whole: Path, folder: Path) -> Path:
    """A file for each batch, and their sheet."""
    sheet = folder / "samples.csv"
    if not sheet.exists():
        folder.mkdir(exist_ok=True)
        adata = anndata.read_h5ad(whole)
        del adata.obs["sample"]
        batches = adata.obs.groupby("batch", observed=True).indices
        for name, cells in batches.items():
            adata[cells].copy().write_h5ad(folder / f"{name}.h5ad")
        sheet.write_text("sample,path\n" + "".join(f"{name},{name}.h5ad\n" for name in batches))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    cells, output = parser.parse_args().cells, WORK / "samples.h5ad"
    WORK.mkdir(exist_ok=True)
    few, many = (
        simulated(
            WORK, f"study{cells}_{count}", Simulation(cells, 20_000, batches=count, sorted_by_sample=True)
        )
        for count in (20, 200)
    )
    sheet = write_samples(few, few.with_suffix(""))
    study = [
        "-m",
        "wsvd_cli",
        "poisson-fit",
        "--samples",
        sheet,
        "--batch",
        "sample",
        "-o",
        output,
        "--quiet",
    ]
    cases = {
        "20 samples, `--batch sample`": study,
        "the same, with `--log-normalize`": [*study, "--log-normalize"],
    }
    for route, scale in (("standard recipe", SCALE), ("sparse route", "")):
        for tool, harmony in (("`sc.pp.harmony_integrate`", OWN_HARMONY), ("harmonypy", HARMONYPY)):
            cases[f"scanpy's {route}, then {tool}"] = [
                "-c",
                SCANPY.format(scale=scale, harmony=harmony),
                sheet,
                output,
            ]
    header("Run", "Seconds")
    for name, arguments in cases.items():
        row(name, f"{python(*arguments):.1f}")
    row("one file, no `--batch`", f"{wsvd('poisson-fit', few, output).seconds:.1f}")
    row("one file, 200 batches", f"{wsvd('poisson-fit', many, output, '--batch', 'batch').seconds:.1f}")


if __name__ == "__main__":
    main()
