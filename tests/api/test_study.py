import numpy as np
import pytest

import wsvd_cli
from tests.api.conftest import EXAMPLES
from wsvd_cli.api import job

SHEET = EXAMPLES / "study/samples.csv"


def test_samples_give_a_new_anndata(counts, fitted):
    study = wsvd_cli.poisson_fit(samples={"01": counts[:100], "02": counts[100:, ::-1]}, rank=4)
    assert study.obs["sample"].tolist() == ["01"] * 100 + ["02"] * 200
    np.testing.assert_array_equal(study.obsm["X_pca"], fitted.obsm["X_pca"])
    assert "X_pca" not in counts.obsm
    listed = wsvd_cli.ppca(samples=[counts, str(EXAMPLES / "tenx")], rank=2)
    assert listed.obs["sample"].cat.categories.tolist() == ["1", "tenx"]
    with pytest.raises(TypeError, match="not both"):
        wsvd_cli.poisson_fit(counts, samples=SHEET)


def test_cell_metadata_is_added_in_place(counts, tmp_path):
    counts.obs[["label"]].add_prefix("true_")[::-1].to_csv(tmp_path / "cells.csv")
    wsvd_cli.poisson_fit(counts, obs=tmp_path / "cells.csv", rank=2)
    assert counts.obs["true_label"].tolist() == counts.obs["label"].tolist()


def test_threads_streaming_and_dask_give_the_same_study(monkeypatch):
    distributed = pytest.importorskip("distributed")
    settings = {"samples": SHEET, "batch": "sample", "rank": 4, "log_normalize": True}
    expected = wsvd_cli.poisson_fit(**settings, threads=1)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=1, **local) as cluster:
        on_dask = wsvd_cli.poisson_fit(**settings, scheduler=cluster.scheduler_address)
    monkeypatch.setattr(job, "MATRIX_SHARE", 0)
    for result in (on_dask, wsvd_cli.poisson_fit(**settings, threads=2)):
        np.testing.assert_array_equal(result.obsm["X_pca"], expected.obsm["X_pca"])
        assert (result.X != expected.X).nnz == (result.layers["counts"] != expected.layers["counts"]).nnz == 0


def test_samples_that_were_analysed_apart_bring_no_fit_and_their_maps_are_called_stale(fitted, caplog):
    fitted.obsm["X_umap"] = fitted.obsm["X_pca"][:, :2]
    study = wsvd_cli.ppca(samples=[fitted[:100], fitted[100:]], rank=2)
    assert "made before the new embedding" in caplog.text
    assert "cannot be joined" not in caplog.text
    assert "wsvd_cell_total" in fitted.obsm.keys() - study.obsm.keys()
