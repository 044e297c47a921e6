from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import wsvd_cli

EXAMPLES = Path(__file__).parents[2] / "example_data"


@pytest.fixture
def example():
    return anndata.read_h5ad(EXAMPLES / "counts.h5ad")


@pytest.fixture
def counts(example):
    return example[:300, :240].copy()


@pytest.fixture
def fitted(counts):
    return wsvd_cli.poisson_fit(counts, rank=4, copy=True)


@pytest.fixture
def gaps():
    return anndata.AnnData(pd.read_csv(EXAMPLES / "proteins.csv", index_col=0, dtype={0: object}))


@pytest.fixture
def effects():
    values, errors = (pd.read_csv(EXAMPLES / name, index_col=0) for name in ("effects.csv", "effects_se.csv"))
    adata = anndata.AnnData(values)
    adata.layers["se"] = np.array(errors)
    return adata
