import json
import re
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import wsvd_cli
from wsvd_cli.settings.commands import PoissonFit
from wsvd_cli.settings.resolve import resolve

PRESETS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))


def scores(path):
    return anndata.read_h5ad(path).obsm["X_pca"]


def read_exactly(path):
    return pd.read_csv(path, index_col=0, dtype=object).astype(float)


def content(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, node: found.update(
                {name: (dict(node.attrs), node[()] if hasattr(node, "shape") else 0)}
            )
        )
    return found


def test_the_version_is_bare(wsvd):
    assert wsvd("--version").out == f"{wsvd_cli.__version__}\n"


def test_the_example_in_each_commands_help_runs(wsvd):
    commands = re.findall(r"^│ ([a-z-]+)  ", wsvd("--help").out.partition("Commands")[2], re.MULTILINE)
    assert commands == ["poisson-fit", "fit", "ppca", "impute", "project", "report", "export", "compile"]
    shutil.copy("counts.h5ad", "new.h5ad")
    examples = {name: re.findall(r"Example: wsvd (.*\S)", wsvd(f"{name} --help").out)[0] for name in commands}
    for name in ("fit", "ppca", "impute", "poisson-fit", "project", "export"):
        printed = wsvd(examples[name])
        assert printed.out == ""
        assert f"Wrote {examples[name].split()[-1]}" in printed.err


def test_help_cuts_no_name_short_on_a_narrow_terminal(wsvd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = wsvd("impute --help").out
    assert "--no-cell-intercept" in shown
    assert "…" not in shown


def test_help_is_in_sections(wsvd):
    headings = re.findall(r"^╭─ ([\w ]+) ─", wsvd("poisson-fit --help").out, re.MULTILINE)
    assert headings == [
        "Arguments",
        "Options",
        "Model",
        "Batches and covariates",
        "Solver",
        "Input",
        "Output",
        "Running",
    ]


@pytest.mark.parametrize("preset", PRESETS, ids=lambda path: path.stem)
def test_the_commands_in_each_preset_run(preset, wsvd):
    shutil.copy("counts.h5ad", "atlas.h5ad")
    lines = re.findall(r"^#\s+wsvd (.*--config.*)", preset.read_text(), re.MULTILINE)
    assert lines
    for line in lines:
        wsvd(f"{line} --max-iter 10")
        assert Path(line.split()[-1]).stat().st_size > 0


def test_the_default_preset_holds_the_defaults():
    settings = resolve(PoissonFit, {"config": "configs/default.toml"})
    assert {"rank", "genes", "penalty"} <= settings.given
    assert all(getattr(settings, name) == getattr(PoissonFit(), name) for name in settings.given - {"config"})


def test_flags_beat_the_config_and_match_python(wsvd):
    wsvd(
        "poisson-fit counts.h5ad -o out.h5ad --config configs/glm-pca.toml -k 2 --cell-intercept --max-iter 9"
    )
    adata = anndata.read_h5ad("counts.h5ad")
    wsvd_cli.poisson_fit(adata, rank=2, genes=2000, dispersion="none", penalty=0, max_iter=9)
    np.testing.assert_array_equal(scores("out.h5ad"), adata.obsm["X_pca"])


@pytest.mark.parametrize("command", ["poisson-fit --batch batch", "fit", "ppca", "impute --sd"])
def test_the_same_input_and_seed_give_the_same_content(command, wsvd):
    anndata.concat([anndata.read_h5ad("counts.h5ad")[:, :150]] * 2, index_unique="-").write_h5ad(
        "two_blocks.h5ad"
    )
    wsvd(f"{command} two_blocks.h5ad -k 3 -o first.h5ad --threads 1")
    wsvd(f"{command} two_blocks.h5ad -k 3 -o second.h5ad --threads 2 --log log.json --quiet")
    np.testing.assert_equal(content("first.h5ad"), content("second.h5ad"))


def test_repeated_and_negated_flags_reach_the_fit(wsvd):
    wsvd("poisson-fit counts.h5ad -k 2 --covariate batch --covariate label --no-cell-intercept -o out.h5ad")
    params = anndata.read_h5ad("out.h5ad").uns["wsvd"]["params"]
    assert (list(params["covariate"]), params["cell_intercept"]) == (["batch", "label"], False)


def test_a_switch_is_turned_off_against_the_config(wsvd):
    Path("quiet.toml").write_text("quiet = true")
    line = "ppca proteins.csv -k 2 -o out.h5ad --config quiet.toml"
    assert "Wrote" not in wsvd(line).err
    assert "Wrote" in wsvd(f"{line} --no-quiet").err


def test_the_input_changes_only_when_it_is_the_output(wsvd):
    before, held = Path("counts.h5ad").read_bytes(), content("counts.h5ad")
    wsvd("ppca counts.h5ad -k 2 -o out.h5ad")
    assert Path("counts.h5ad").read_bytes() == before
    wsvd("ppca counts.h5ad -k 2 -o counts.h5ad")
    after = content("counts.h5ad")
    np.testing.assert_equal(after, content("out.h5ad"))
    np.testing.assert_equal({name: after[name][1] for name in held}, {name: held[name][1] for name in held})


def test_a_table_is_imputed_in_its_own_orientation(wsvd):
    table = read_exactly("proteins.csv").rename_axis(None).T
    table.to_csv("columns.csv")
    assert (
        "MB: 80 cells × 50 genes" in wsvd("impute columns.csv --cells-in columns --sd -o filled.csv.gz").err
    )
    filled, sd = (read_exactly(name) for name in ("filled.csv.gz", "filled_sd.csv.gz"))
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.where(table.notna()), table, check_exact=True)
    assert (sd.to_numpy()[table.isna()] > 0).all()
    wsvd(f"impute columns.csv --cells-in columns --only {table.index[4]} -o one.csv")
    pd.testing.assert_frame_equal(read_exactly("one.csv"), filled.iloc[[4]])


def test_a_few_genes_make_a_sparse_layer(wsvd):
    names = anndata.read_h5ad("counts.h5ad").var_names
    wsvd(f"impute counts.h5ad -k 3 --only {names[5]},{names[2]} --log-normalize -o out.h5ad")
    assert set(anndata.read_h5ad("out.h5ad").layers["imputed"].indices) == {2, 5}


def test_export_writes_the_fit(wsvd):
    wsvd("poisson-fit counts.h5ad -k 3 --key-added mine -o out.h5ad")
    wsvd("export out.h5ad -o new/tables")
    adata = anndata.read_h5ad("out.h5ad")
    tables = {path.stem: pd.read_csv(path, index_col=0) for path in Path("new/tables").iterdir()}
    assert set(tables) == {"scores", "loadings", "variance", "trace", "cells", "genes"}
    assert list(tables["scores"].index) == list(adata.obs_names)
    assert list(tables["scores"]) == ["PC_1", "PC_2", "PC_3"]
    np.testing.assert_array_equal(tables["scores"].astype(np.float32), adata.obsm["mine"])
    np.testing.assert_allclose(tables["loadings"], adata.varm["mine"], rtol=1e-6)
    np.testing.assert_allclose(tables["trace"]["objective"], adata.uns["mine"]["objective"])
    np.testing.assert_allclose(tables["cells"]["intercept"], adata.obs["mine_intercept"], rtol=1e-6)


def test_the_log_records_the_run(wsvd):
    printed = wsvd("poisson-fit counts.h5ad -k 3 --max-iter 2 -o out.h5ad --log run.json --quiet")
    assert printed.err == "Warning: The scores had not settled after 2 iterations. Raise --max-iter.\n"
    record = json.loads(Path("run.json").read_text(), parse_constant=pytest.fail)
    assert (record["format_version"], record["command"], record["status"]) == (1, "poisson-fit", "done")
    assert record["versions"]["wsvd"] == wsvd_cli.__version__
    assert record["input"] == {"path": "counts.h5ad", "cells": 700, "genes": 600}
    assert (record["parameters"]["rank"], record["fit"]["converged"]) == (3, False)
    objective = anndata.read_h5ad("out.h5ad").uns["wsvd"]["objective"]
    assert [iteration["objective"] for iteration in record["iterations"]] == list(objective)
    assert {"reading", "fitting", "writing", "total"} <= record["timings"].keys()
    assert record["peak_memory_bytes"] > 10**7
