import anndata
import numpy as np
import pytest
from scipy import stats

import wsvd_cli
from wsvd_cli import simulate


def test_counts_follow_the_stated_negative_binomial():
    simulation = simulate.Simulation(6000, 60, programmes=0, batches=2)
    counts = simulate.counts(6000, 60, programmes=0, batches=2).X.toarray()
    obs, dispersion = simulation.obs, simulation.var["dispersion"].to_numpy()
    label, batch = obs["label"].cat.codes, obs["batch"].cat.codes
    mean = simulation.profiles[label] * np.exp(simulation.shifts[batch] * simulation.responses[label])
    mean *= obs[["depth"]].to_numpy()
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


def test_the_rare_type_alone_has_its_markers():
    data = simulate.counts(3000, 500, rare=0.01)
    counts, rare = data.X.toarray(), (data.obs["label"] == "rare").to_numpy()
    assert np.sum((counts[rare].mean(axis=0) > 1.5) & (counts[~rare].mean(axis=0) < 0.01)) == 20


def test_large_data_is_as_rich_and_unequal_as_real_data():
    data = simulate.counts(10_000, 5000)
    shares = data.obs["label"].value_counts(normalize=True)
    assert shares.max() > 0.25 and shares.min() < 0.01
    assert 2 < data.X.data.mean() < 4  # counts to a gene that is seen
    wsvd_cli.poisson_fit(data)
    assert data.varm["PCs"].shape[1] >= 30
