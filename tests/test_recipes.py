"""Runs each section of docs/recipes.md as it is written, in a copy of the folder that the first one left."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

ROOT = Path(__file__).parents[1]
_, *_PARTS = re.split(r"^## (.*)\n", (ROOT / "docs/recipes.md").read_text(), flags=re.MULTILINE)
RECIPES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
FIRST = next(iter(RECIPES))
PROGRAMS = {"sh": ["sh", "-e"], "python": [sys.executable, "-W", "error::FutureWarning"], "r": ["Rscript"]}


def follow(title, folder):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", RECIPES[title], re.DOTALL | re.MULTILINE)
    assert blocks
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in blocks:
        if not shutil.which(PROGRAMS[language][0]):
            pytest.skip(f"{PROGRAMS[language][0]} is not installed")
        (folder / "recipe").write_text(code)
        command = [*PROGRAMS[language], "recipe"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def after_the_first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "example_data").symlink_to(ROOT / "example_data")
    follow(FIRST, folder)
    return folder


def check_clusters_and_markers(folder):
    obs = anndata.read_h5ad(folder / "clustered.h5ad").obs
    assert adjusted_rand_score(obs["label"], obs["leiden"]) > 0.8
    markers = pd.read_csv(folder / "markers.csv").query("pvals_adj < 1e-6 and logfoldchanges > 1")
    assert markers["group"].nunique() == obs["leiden"].nunique()


def check_reclustering(folder):
    obs = anndata.read_h5ad(folder / "reclustered.h5ad").obs
    assert obs["subtype"].notna().tolist() == (obs["label"] == "type1").tolist()


def check_labels(folder):
    found = pd.read_csv(folder / "labels.csv", index_col=0)["cell_type"]
    truth = anndata.read_h5ad(folder / "study.h5ad").obs.query("sample == 'treated2'")["label"]
    assert found.notna().mean() > 0.7
    assert (found.to_numpy() == truth.to_numpy())[found.notna()].mean() > 0.95


def check_seurat(folder):
    adata, cells = (
        anndata.read_h5ad(folder / "study.h5ad"),
        pd.read_csv(folder / "seurat_cells.csv", index_col=0),
    )
    assert cells["sample"].to_dict() == adata.obs["sample"].to_dict()
    assert cells["nCount_RNA"].tolist() == adata.to_df("counts").sum(axis=1).tolist()
    assert adjusted_rand_score(adata.obs["label"], cells["seurat_clusters"]) > 0.8


CHECKS = {
    "From a sample sheet to clusters and markers": check_clusters_and_markers,
    "Reclustering one cell type": check_reclustering,
    "Labelling new cells": check_labels,
    "Handing over to Seurat": check_seurat,
}


@pytest.mark.parametrize("title", RECIPES | CHECKS)
def test_a_recipe_does_its_job(title, after_the_first, tmp_path):
    folder = shutil.copytree(after_the_first, tmp_path / "copy", symlinks=True)
    if title != FIRST:
        follow(title, folder)
    if title in CHECKS:
        CHECKS[title](folder)
