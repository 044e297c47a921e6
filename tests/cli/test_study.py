import json
import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

SHEET = "--samples study/samples.csv"


def split(adata, sizes, names="abc"):
    for name, rows in zip(names, np.split(np.arange(adata.n_obs), np.cumsum(sizes)), strict=False):
        adata[rows].copy().write_h5ad(f"{name}.h5ad")


def test_a_study_is_fitted_as_its_cells_in_one_file_would_be(wsvd):
    whole = anndata.read_h5ad("counts.h5ad")
    split(whole, [200, 150])
    extra = whole[200:350, ::-1].copy()  # another order, and two genes of its own with many counts
    own = anndata.AnnData(
        sparse.csr_matrix(np.full((150, 2), 500, "f4")), extra.obs, pd.DataFrame(index=["x", "y"])
    )
    anndata.concat([own, extra], axis=1, merge="first").write_h5ad("b.h5ad")
    printed = wsvd("poisson-fit a.h5ad b.h5ad c.h5ad -k 4 -o study.h5ad --log run.json")
    assert "add --batch sample" in printed.err
    wsvd("poisson-fit counts.h5ad -k 4 -o one.h5ad")
    study, one = anndata.read_h5ad("study.h5ad"), anndata.read_h5ad("one.h5ad")
    np.testing.assert_array_equal(study.obsm["X_pca"], one.obsm["X_pca"])
    assert (study.X != whole.X).nnz == 0
    assert study.obsm["wsvd_unshared"].sum() == own.X.sum()
    assert study.obs["label"].tolist() == whole.obs["label"].tolist()
    assert json.loads(Path("run.json").read_text())["input"]["samples"]["b"] == {"cells": 150, "genes": 602}


def test_a_sheet_and_cell_metadata_reach_the_model_the_output_and_later_commands(wsvd):
    printed = wsvd(f"poisson-fit {SHEET} --obs study/cells.csv --batch sample -k 4 -o out.h5ad")
    assert "not corrected" not in printed.err
    obs, cells = anndata.read_h5ad("out.h5ad").obs, pd.read_csv("study/cells.csv")
    assert obs[["barcode", "sample", "label"]].values.tolist() == cells.values.tolist()
    assert obs["condition"].tolist() == [name[:-1] for name in obs["sample"]]
    cells["sample"] = cells["sample"].str.upper()
    cells.rename(columns={"label": "kind"})[::-1].to_csv("more.csv", index=False)
    wsvd("impute out.h5ad --obs more.csv --only gene1 -o imputed.h5ad")
    later = anndata.read_h5ad("imputed.h5ad").obs
    assert later[["barcode", "sample_2", "kind"]].values.tolist() == cells.values.tolist()
    assert later["sample"].tolist() == obs["sample"].tolist()
    wsvd("report out.h5ad --obs more.csv --color kind -o report.html")
    assert "type3" in Path("report.html").read_text()


def test_cell_metadata_gives_an_mtx_file_its_batches(wsvd):
    barcodes = pd.read_csv("tenx/barcodes.tsv.gz", header=None)[0]
    pd.DataFrame({"cell": barcodes, "run": np.arange(300) % 2})[::-1].to_csv("cells.csv", index=False)
    wsvd("poisson-fit tenx --obs cells.csv --batch run -k 3 -o out.h5ad")
    wsvd("project tenx --obs cells.csv --reference out.h5ad -o projected.h5ad")
    for name in ("out.h5ad", "projected.h5ad"):
        assert anndata.read_h5ad(name).obs["run"].tolist() == [0, 1] * 150


@pytest.mark.parametrize("command", ["ppca", "fit"])
def test_a_protein_that_one_run_lacks_is_missing_there(wsvd, command):
    table = pd.read_csv("proteins.csv", index_col=0)
    table[:40].to_csv("a.csv")
    table.iloc[40:, :4:-1].to_csv("b.csv")
    table.iloc[40:, :5] = np.nan
    table.to_csv("one.csv")
    wsvd(f"{command} a.csv b.csv -k 3 -o study.h5ad")
    wsvd(f"{command} one.csv -k 3 -o one.h5ad")
    study, one = anndata.read_h5ad("study.h5ad"), anndata.read_h5ad("one.h5ad")
    np.testing.assert_array_equal(study.X, table)
    np.testing.assert_array_equal(study.obsm["X_pca"], one.obsm["X_pca"])


def test_empty_droplets_are_found_within_each_sample(wsvd):
    """Pooled, the shallow sample's cells would be taken for the deep one's droplets."""
    rng, cells = np.random.default_rng(0), anndata.read_h5ad("counts.h5ad")
    deep, shallow = cells.X[:100] * 10, rng.binomial(cells.X[100:300].toarray().astype(int), 0.1)
    droplets = rng.poisson(0.03, (3000, 600))
    for name, counts in {"raw": sparse.vstack([deep, droplets], "csr"), "shallow": shallow}.items():
        anndata.AnnData(counts, var=cells.var).write_h5ad(f"{name}.h5ad")
    assert "each of raw looks" in wsvd("poisson-fit raw.h5ad shallow.h5ad -k 2 -o out.h5ad").err
    wsvd("poisson-fit out.h5ad -k 2 -o again.h5ad")
    for name in ("out.h5ad", "again.h5ad"):
        assert (
            anndata.read_h5ad(name).obs["wsvd_used"].tolist() == [True] * 100 + [False] * 3000 + [True] * 200
        )


def test_a_normalised_sample_is_named(wsvd):
    adata = anndata.read_h5ad("counts.h5ad")
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    adata.write_h5ad("logged.h5ad")
    message = wsvd("poisson-fit tenx logged.h5ad -o out.h5ad", 1).err
    assert "of sample 'logged'" in message
    assert "add --layer counts" in message


@pytest.mark.parametrize("arguments", ["", f"counts.h5ad {SHEET}"])
def test_a_command_needs_inputs_or_a_sheet(wsvd, arguments):
    assert "--samples" in wsvd(f"poisson-fit {arguments} -o out.h5ad", 2).err


@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        (f"{SHEET} -o study/control2.h5ad", "study/control2.h5ad"),
        ("counts.h5ad tenx -o counts.h5ad", "counts.h5ad"),
        ("--samples study/sheet.json --log study/sheet.json -o out.h5ad", "study/sheet.json"),
        (f"{SHEET} --obs cells.h5ad -o cells.h5ad", "cells.h5ad"),
    ],
)
def test_no_part_of_a_study_is_overwritten(wsvd, arguments, victim):
    shutil.copy("study/samples.csv", "study/sheet.json")
    shutil.copy("study/cells.csv", "cells.h5ad")
    before = Path(victim).read_bytes()
    assert "Cannot write" in wsvd(f"poisson-fit {arguments}", 2).err
    assert Path(victim).read_bytes() == before
