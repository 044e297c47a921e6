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
    command = ["snakemake", "-s", ROOT / "workflows/snakemake/Snakefile", "--cores", "2", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_workflow_runs_with_a_name_that_a_shell_would_misread(tmp_path):
    shutil.copytree(ROOT / "example_data/tenx", tmp_path / AWKWARD)
    config = {"samples": {AWKWARD: AWKWARD}, "fit": ["--rank", 4], "impute": "--log-normalize --sd"}
    done = snakemake(tmp_path, config=config)
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "results").iterdir()
    assert folder.name == AWKWARD
    assert not list(tmp_path.rglob("hacked"))
    imputed = anndata.read_h5ad(folder / "imputed.h5ad")
    assert imputed.obsm["X_pca"].shape[1] == 4
    assert "imputed_sd" in imputed.layers
    assert "Did it work?" in (folder / "report.html").read_text()
    assert "Fitted 4 components" in (folder / "logs/fit.log").read_text()
    settings = json.loads((folder / "logs/fit.json").read_text())["parameters"]
    assert (settings["threads"], settings["memory"]) == (2, 4 * 10**9)


def test_the_shipped_configuration_plans_three_steps_for_each_example(tmp_path):
    (tmp_path / "example_data").symlink_to(ROOT / "example_data")
    done = snakemake(tmp_path, "--dry-run")
    assert done.returncode == 0, done.stderr
    assert all(done.stdout.count(f"rule {rule}:") == 2 for rule in ("fit", "impute", "report"))


def test_a_failing_step_fails_the_workflow_and_leaves_its_message_in_the_log(tmp_path):
    done = snakemake(tmp_path, config={"samples": {"bad": str(ROOT / "example_data/proteins.csv")}})
    assert done.returncode != 0
    assert "Error:" in (tmp_path / "results/bad/logs/fit.log").read_text()


def test_a_name_that_leaves_the_results_folder_is_refused(tmp_path):
    done = snakemake(tmp_path, config={"samples": {"../up": "counts.h5ad"}})
    assert "'../up' cannot name a folder" in done.stdout + done.stderr
