"""Write these fixtures. Run it with release 0.1.1 (commit 10865d0) first on PYTHONPATH."""

import subprocess
import sys
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import wsvd_cli

HERE = Path(__file__).parent
FITS = {
    ("counts", None): "poisson-fit -k 3 --genes 45 --batch donor --covariate phase --covariate age",
    ("counts", "ridge"): "poisson-fit -k 2 --genes 45 --penalty 1 --dispersion common --size-factors size",
    ("counts", "single"): "poisson-fit -k 1 --covariate age",
    ("counts", "logged"): "fit -k 2 --genes 45",
    ("effects", None): "fit -k 3 --se-layer se --noise gene",
    ("effects", "linear"): "ppca -k 2",
}


def run(*arguments):
    subprocess.run([sys.executable, "-P", "-m", "wsvd_cli", *map(str, arguments), "--quiet"], check=True)


def write_inputs():
    rng, cells = np.random.default_rng(0), 80
    obs = pd.DataFrame(
        {
            "donor": pd.Categorical(rng.choice(["d1", "d2"], cells)),
            "phase": pd.Categorical(rng.choice(["G1", "G2", "S"], cells)),
            "age": rng.normal(50, 10, cells),
            "size": rng.lognormal(0, 0.2, cells),
        },
        [f"cell{number}" for number in range(cells)],
    )
    eta = rng.normal(size=(cells, 3)) @ rng.normal(0, 0.5, (3, 60))
    eta += rng.normal(0, 0.3, (2, 60))[obs["donor"].cat.codes]
    var = pd.DataFrame(index=[f"gene{number}" for number in range(60)])
    counts = sparse.csr_matrix(rng.poisson(np.exp(eta + 0.5) * obs[["size"]].to_numpy()).astype(np.float32))
    anndata.AnnData(counts, obs, var).write_h5ad(HERE / "counts.h5ad")
    errors = rng.gamma(2, 0.1, (cells, 20))
    values = np.where(rng.random(errors.shape) < 0.15, np.nan, eta[:, :20] + rng.normal(0, errors + 0.1))
    anndata.AnnData(values, obs[[]], var[:20], layers={"se": errors}).write_h5ad(HERE / "effects.h5ad")


def answers(path, key):
    fitted = anndata.read_h5ad(path)
    imputed = wsvd_cli.impute(fitted, key_added=key, sd=True, copy=True).layers
    layer = f"{key}_imputed" if key else "imputed"
    query = anndata.AnnData(fitted.X, fitted.obs, fitted.var[[]], layers=dict(fitted.layers))[:30, 2:]
    found = {
        "value": imputed[layer][:20],
        "sd": imputed[f"{layer}_sd"][:20],
        "projected": wsvd_cli.project(query, fitted, key=key, copy=True).obsm["X_pca"],
    }
    with tempfile.TemporaryDirectory() as folder:
        run("export", path, "-o", folder, *(["--key", key] if key else []))
        return found | {table.name: table.read_bytes() for table in Path(folder).iterdir()}


if __name__ == "__main__":
    assert wsvd_cli.__version__ == "0.1.1" and not (Path(wsvd_cli.__file__).parent / "api/storage").exists()
    write_inputs()
    expected = {}
    for (name, key), command in FITS.items():
        path = HERE / f"{name}.h5ad"
        run(*command.split(), path, "-o", path, *(["--key-added", key] if key else []))
        expected |= {f"{name} {key} {what}": value for what, value in answers(path, key).items()}
    np.savez_compressed(HERE / "answers.npz", **expected)
