import json
import shutil
import subprocess
from pathlib import Path

import anndata
import pytest

pytest.importorskip("snakemake")

ROOT = Path(__file__).resolve().parents[2]
AWKWARD = '-day 3 (Ann\'s); $(touch hacked) `touch hacked` & "more"'


def snakemake(folder, *options, config=None):
    if config:
        (folder / "config.json").write_text(json.dumps(config))
        options = (*options, "--configfile", "config.json")
    command = ["snakemake", "-s", ROOT / "workflows/snakemake/Snakefile", *options, "--cores", "2"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_workflow_fits_the_samples_together_under_names_that_a_shell_would_misread(tmp_path):
    study = shutil.copytree(ROOT / "example_data/study", tmp_path / AWKWARD)
    config = {"samples": f"{AWKWARD}/samples.csv", "results": AWKWARD, "impute": "--only gene1 --sd"}
    done = snakemake(tmp_path, "all", "impute", config=config)
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("hacked"))
    imputed = anndata.read_h5ad(study / "imputed.h5ad")
    assert imputed.obs["sample"].nunique() == 4
    assert {"counts", "imputed_sd"} <= set(imputed.layers)
    assert "<html" in (study / "report.html").read_text()
    assert "1,000 cells in 4 samples" in (study / "logs/fit.log").read_text()
    settings = json.loads((study / "logs/fit.json").read_text())["parameters"]
    assert (settings["threads"], settings["memory"], settings["batch"]) == (2, 4 * 10**9, ["sample"])


def test_the_shipped_configuration_plans_one_fit_that_watches_every_sample(tmp_path):
    (tmp_path / "example_data").symlink_to(ROOT / "example_data")
    done = snakemake(tmp_path, "--dry-run")
    assert done.returncode == 0, done.stderr
    assert [done.stdout.count(f"rule {rule}:") for rule in ("fit", "report", "impute")] == [1, 1, 0]
    assert "example_data/study/treated2.h5ad" in done.stdout


def test_a_failing_step_fails_the_workflow_and_leaves_its_message_in_the_log(tmp_path):
    (tmp_path / "samples.csv").write_text(f"sample,path\nbad,{ROOT}/example_data/proteins.csv\n")
    assert snakemake(tmp_path, config={"samples": "samples.csv"}).returncode != 0
    assert "Error:" in (tmp_path / "results/logs/fit.log").read_text()


def test_a_missing_sample_stops_the_workflow_with_its_row(tmp_path):
    (tmp_path / "samples.csv").write_text("sample,path\na,absent.h5ad\n")
    done = snakemake(tmp_path, config={"samples": "samples.csv"})
    assert "samples.csv, row 2" in done.stdout + done.stderr
