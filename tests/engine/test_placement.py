"""Whole commands give the same results in memory, from disk and on a cluster."""

import json
import logging
import os
import re
import signal
import subprocess
import sys

import anndata
import numpy as np
import pytest

from wsvd_cli import events, simulate
from wsvd_cli.api import job
from wsvd_cli.cli.process import run
from wsvd_cli.engine.threads import ThreadRunner

FITS = {
    "counts": "poisson-fit counts.h5ad --batch batch",
    "weighted": "fit gaps.h5ad --se-layer se",
    "ppca": "ppca gaps.h5ad",
}


class Spilling(ThreadRunner):
    """Has no room for any block, and goes ahead all the same."""

    def require(self, held, per_thread=0):
        pass


class Assassin(logging.Handler):
    """Kills a process as a fit's second iteration ends."""

    def __init__(self, pid):
        super().__init__()
        self.pids = [pid]

    def emit(self, record):
        event = getattr(record, "event", None)
        if isinstance(event, events.Iteration) and event.number == 2 and self.pids:
            os.kill(self.pids.pop(), signal.SIGKILL)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    counts = simulate.counts(3200, 300, nonzeros=80, types=4, programmes=1, batches=2, sorted_by_sample=True)
    counts.write_h5ad(folder / "counts.h5ad")
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.2, 2, (3200, 40))
    values = rng.normal(rng.normal(size=(3200, 4)) @ rng.normal(size=(4, 40)), np.hypot(errors, 0.3))
    values[rng.random(values.shape) < 0.2] = np.nan
    anndata.AnnData(values, layers={"se": errors}).write_h5ad(folder / "gaps.h5ad")
    return folder


@pytest.fixture
def wsvd(inputs, monkeypatch):
    monkeypatch.chdir(inputs)

    def result_of(line, output="out.h5ad"):
        assert run([*line.split(), "-o", output]) == 0
        return anndata.read_h5ad(output)

    return result_of


def assert_same_scores(found, expected):
    found, expected = found.obsm["X_pca"], expected.obsm["X_pca"]
    assert np.linalg.norm(found - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("line", [*FITS.values(), "ppca counts.h5ad -k 5"])
def test_disk_gives_exactly_what_memory_does(wsvd, line, monkeypatch):
    expected = wsvd(f"{line} --threads 1").obsm["X_pca"]
    monkeypatch.setattr(job, "MATRIX_SHARE", 0)
    monkeypatch.setattr(
        job, "open_runner", lambda threads, memory, scheduler, scratch: Spilling(2, 1, scratch)
    )
    np.testing.assert_array_equal(wsvd(line).obsm["X_pca"], expected)


@pytest.mark.parametrize("line", FITS.values(), ids=FITS)
def test_a_cluster_fits_projects_and_imputes_as_threads_do(wsvd, client, line):
    cluster = f"--scheduler {client.scheduler.address}"
    assert_same_scores(wsvd(f"{line} {cluster}"), wsvd(line, "fit.h5ad"))
    project = f"project {line.split()[1]} --reference fit.h5ad"
    assert_same_scores(wsvd(f"{project} {cluster}"), wsvd(project))
    imputed = [wsvd(f"impute fit.h5ad {where}").layers["imputed"] for where in (cluster, "")]
    np.testing.assert_allclose(*imputed, rtol=1e-5)


@pytest.mark.parametrize("model", FITS)
def test_a_worker_killed_mid_fit_changes_nothing(wsvd, own_client, model, capsys):
    expected = wsvd(FITS[model])
    with events.listening(Assassin(max(own_client.run(os.getpid).values()))):
        found = wsvd(f"{FITS[model]} --scheduler {own_client.scheduler.address}")
    assert "Lost the Dask worker" in capsys.readouterr().err
    assert_same_scores(found, expected)


def test_a_refused_budget_names_one_that_the_fit_then_keeps_to(tmp_path):
    simulate.Simulation(12_000, 4000).write(tmp_path / "counts.h5ad")  # streamed at first, and then not
    line = "-m wsvd_cli poisson-fit counts.h5ad -o out.h5ad -k 5 --genes 500 --max-iter 2 --log log.json"
    command = [sys.executable, *line.split(), "--memory"]
    refused = subprocess.run([*command, "50MB"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert refused.returncode == 137
    megabytes = int(re.search(r"needs about (\d+)MB", refused.stderr)[1])
    subprocess.run([*command, f"{megabytes}MB"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "log.json").read_text())["peak_memory_bytes"] < megabytes * 10**6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["counts.h5ad", "log.json", "out.h5ad"]
