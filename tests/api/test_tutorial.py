import re
from pathlib import Path

import anndata
import matplotlib
import pytest
import scanpy as sc
from sklearn.metrics import adjusted_rand_score


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_tutorial_runs_and_both_ways_find_the_cell_types(public_data, monkeypatch):
    matplotlib.use("Agg")
    pbmc = anndata.read_h5ad(public_data / "counts" / "pbmc3k.h5ad")[:700].copy()
    monkeypatch.setattr(sc.datasets, "pbmc3k", lambda: pbmc)
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text().partition("## Tutorial")[2]
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    matplotlib.pyplot.close("all")
    for adata in (names["standard"], names["pbmc"]):
        assert adjusted_rand_score(adata.obs["label"].astype(str), adata.obs["leiden"]) > 0.4
