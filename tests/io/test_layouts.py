"""anndata's layout with children named by position, and encodings from the future."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.io import files
from tests.io.files import CELLS, COUNTS
from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import Annotations, Categories, LayerStream
from wsvd_cli.io.write.output import write_h5ad


def results():
    values = {
        ("obs", "label"): Categories.of(np.array(["a", "b", "c"] * 15, object)),
        ("obs", "stale"): None,
        ("var", "used"): np.arange(24) > 3,
        ("obsm", "X_pca"): COUNTS[:, :3],
        ("obsm", "stale"): None,
        ("uns", "fit"): {"levels": {"day/night": np.array(["day"], object)}},
    }
    return Annotations(values, LayerStream(("new",), "f4", iter([{"new": COUNTS}])))


@pytest.mark.parametrize("part", ["h5ad", "zarr", "obs", "obsm", "uns", "layers"])
def test_results_join_what_is_named_by_position(part, tmp_path, opened):
    whole = part in ("h5ad", "zarr")
    own = "CD4/CD8" if whole else "own"
    slots = {
        "obs": pd.DataFrame({own: np.arange(45), "stale": 1.0}, index=CELLS),
        "obsm": {"stale": COUNTS, own: COUNTS[:, :2], "X_pca": -COUNTS},
        "uns": {own: {"n": 1}},
        "layers": {own: 2 * COUNTS},
    }
    if whole:
        getattr(files.adata(**slots), f"write_{part}")(path := tmp_path / f"in.{part}", compat="0.14")
    else:
        with h5py.File(path := files.h5ad(tmp_path, **slots), "r+") as file:
            anndata.io.write_elem(file, part, anndata.io.read_elem(file[part]), compat="0.14")
    with opened(path) as dataset:
        assert_array_equal(files.dense(dataset.matrix(own)), 2 * COUNTS)
        write_h5ad(dataset, results(), tmp_path / "out.h5ad")
    written = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert written.obs.to_dict("list") == {own: list(range(45)), "label": ["a", "b", "c"] * 15}
    assert written.obs_names.tolist() == CELLS and written.var["used"].sum() == 20
    np.testing.assert_equal(dict(written.obsm), {own: COUNTS[:, :2], "X_pca": COUNTS[:, :3]})
    np.testing.assert_equal(written.uns, {own: {"n": 1}, "fit": {"levels": {"day/night": ["day"]}}})
    assert_array_equal(written.layers[own], 2 * written.layers["new"])
    with opened(tmp_path / "out.h5ad") as dataset:
        assert dataset.get(("uns", "fit"))["levels"]["day/night"].tolist() == ["day"]


@pytest.mark.parametrize("path", ["/", "/X", "/obs", "/obs/_index", "/obs/kind", "/obsm", "/uns", "/uns/fit"])
def test_a_version_from_the_future_is_refused_by_name(path, tmp_path, opened):
    obs = pd.DataFrame({"kind": pd.Categorical(["a"] * 45)}, index=CELLS)
    with h5py.File(files.h5ad(tmp_path, obs=obs, uns={"fit": {"n": 1}}), "r+") as file:
        file[path].attrs["encoding-version"] = "0.9.0"
        kind = file[path].attrs["encoding-type"]
    with (
        pytest.raises(DataError, match=f"holds {path} as '{kind}' version 0.9.0"),
        opened(tmp_path / "counts.h5ad") as dataset,
    ):
        dataset.matrix(), dataset.column("obs", "kind"), dataset.get(("uns", "fit"))
