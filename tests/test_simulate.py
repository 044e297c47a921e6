import anndata
import numpy as np
import pytest
from scipy import stats

from wsvd_cli import simulate


def test_counts_follow_the_stated_negative_binomial():
    simulation = simulate.Simulation(6000, 60, programmes=0, batches=2)
    counts = simulate.counts(6000, 60, programmes=0, batches=2).X.toarray()
    obs, dispersion = simulation.obs, simulation.var["dispersion"].to_numpy()
    mean = simulation.profiles[obs["label"].cat.codes, obs["batch"].cat.codes] * obs[["depth"]].to_numpy()
    law = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))
    uniform = law.cdf(counts - 1) + np.random.default_rng(0).random(counts.shape) * law.pmf(counts)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3


def test_the_file_holds_what_memory_does_at_any_thread_count(tmp_path, monkeypatch):
    expected = simulate.counts(5000, 400, nonzeros=40, seed=3)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    simulate.Simulation(5000, 400, nonzeros=40, seed=3).write(tmp_path / "counts.h5ad")
    written = anndata.read_h5ad(tmp_path / "counts.h5ad")
    assert (written.X != expected.X).nnz == 0
    assert written.X.has_canonical_format
    assert written.X.nnz / 5000 == pytest.approx(40, rel=0.15)
    assert list(written.obs["label"]) == list(expected.obs["label"])
    assert (simulate.counts(5000, 400, nonzeros=40, seed=4).X != expected.X).nnz > 0


def test_an_atlas_is_sorted_by_sample_with_the_rare_cells_last():
    obs = simulate.Simulation(3000, 100, sorted_by_sample=True, rare=0.01).obs
    assert obs["sample"].cat.codes.is_monotonic_increasing
    assert list(np.flatnonzero(obs["label"] == "rare")) == list(range(2970, 3000))
