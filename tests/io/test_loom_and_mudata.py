"""Files as loompy and mudata write them."""

import anndata
import h5py
import loompy
import mudata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.io import files
from tests.io.files import CELLS, COUNTS, GENES, IDS
from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import Annotations
from wsvd_cli.io.stores import loom
from wsvd_cli.io.write.output import write_h5ad


@pytest.fixture
def converted(opened, tmp_path):
    def converted(path, **options):
        with opened(path, **options) as dataset:
            values = files.dense(dataset.matrix())
            write_h5ad(dataset, Annotations({("obsm", "X_pca"): values[:, :2]}), tmp_path / "out.h5ad")
        written = anndata.read_h5ad(tmp_path / "out.h5ad")
        assert_array_equal(sparse.csr_array(written.X).toarray(), values)
        return written

    return converted


@pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow:DeprecationWarning:loompy")
@pytest.mark.parametrize("memory", [2**30, 0])
def test_all_of_a_loom_file_is_kept(memory, tmp_path, converted, tiny_pieces, monkeypatch):
    monkeypatch.setattr(loom, "TILE_ENTRIES", 100)
    counts = np.tile(COUNTS, (2, 3))  # more than one of loompy's chunks each way
    cells, genes = [f"é{number}" for number in range(90)], GENES * 3
    attributes = {"CellID": np.array(cells), "depth": counts.sum(1), "tsne": counts[:, :2]}
    path = str(tmp_path / "a.loom")
    loompy.create(
        path, {"": counts.T, "spliced": counts.T // 2}, {"Gene": genes, "Accession": IDS * 3}, attributes
    )
    with loompy.connect(path) as file:
        file.col_graphs["knn"] = sparse.eye(90, k=1).tocoo()
    with pytest.warns(UserWarning, match="not unique"):
        written = converted(tmp_path / "a.loom", memory=memory)
    assert_array_equal(written.X.toarray(), counts)
    assert_array_equal(written.layers["spliced"].toarray(), counts // 2)
    assert (written.obs_names.tolist(), written.var_names.tolist()) == (cells, genes)
    assert written.var["Accession"].tolist() == IDS * 3 and list(written.obs) == ["depth"]
    assert_array_equal(written.obsm["tsne"], counts[:, :2])
    assert_array_equal(written.obsp["knn"].toarray(), np.eye(90, k=1))
    assert written.uns["loom"]["LOOM_SPEC_VERSION"] == "3.0.0"


def test_a_loom_file_of_version_2_with_no_gene_names(tmp_path, converted, caplog):
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file["matrix"] = COUNTS.T
        file["col_attrs/CellID"] = np.array([f"&#233;{cell}" for cell in CELLS], "S")
        file["col_attrs/Embedding"] = np.rec.fromarrays(COUNTS.T[:2], names=["_X", "_Y"])
        file.create_group("row_attrs")
    written = converted(tmp_path / "a.loom")
    assert_array_equal(written.X.toarray(), COUNTS)
    assert written.obs_names[0] == "é" + CELLS[0] and "genes are numbered" in caplog.text
    assert_array_equal(written.obs["Embedding__Y"], COUNTS[:, 1])


def multiome(path, name="rna"):
    """The proteins have more cells, in another order."""
    rna = files.adata(obs=pd.DataFrame({"kind": pd.Categorical(["a", "b", "c"] * 15)}, index=CELLS))
    cells = ["extra", *CELLS[::-1]]
    protein = anndata.AnnData(np.ones((46, 3)), pd.DataFrame(index=cells), pd.DataFrame(index=list("xyz")))
    data = mudata.MuData({"prot": protein, name: rna})
    data.obs["donor"] = pd.Categorical(data.obs_names.str[0])
    data.pull_obs()
    data.write_zarr(path) if path.suffix == ".zarr" else data.write(path)
    return path


@pytest.mark.parametrize("name", ["a.h5mu", "a.zarr"])
def test_the_rna_of_mudata_comes_with_the_shared_columns(name, tmp_path, converted, opened, caplog):
    written = converted(multiome(tmp_path / name), memory=0)
    assert_array_equal(written.X.toarray(), COUNTS)
    assert written.obs.to_dict("list") == {"kind": ["a", "b", "c"] * 15, "donor": [cell[0] for cell in CELLS]}
    assert "will not hold prot" in caplog.text
    with opened(tmp_path / name) as dataset:
        assert dataset.column("obs", "donor").text().tolist() == written.obs["donor"].tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_shared_columns_where_cell_names_repeat(tmp_path, opened):
    rna = anndata.AnnData(COUNTS[:3], pd.DataFrame(index=list("aab")))
    data = mudata.MuData({"rna": rna})
    data.obs["depth"] = COUNTS[:3].sum(1)
    data.write(tmp_path / "a.h5mu")
    with opened(tmp_path / "a.h5mu") as dataset:
        assert_array_equal(dataset.column("obs", "depth"), COUNTS[:3].sum(1))


def test_a_modality_is_named_after_the_file(tmp_path, read):
    path = multiome(tmp_path / "a.h5mu", "counts")
    with pytest.raises(DataError, match=r"It holds: counts, prot. Give the input as .*a.h5mu/NAME"):
        read(path)
    assert_array_equal(read(path / "counts").values, COUNTS)
    assert read(path / "prot").genes == ["x", "y", "z"]
    with pytest.raises(DataError, match="called 'atac'"):
        read(path / "atac")


@pytest.mark.parametrize(
    ("name", "shape", "gene"),
    [
        ("awkward/small.loom", (60, 30), "ACTB"),
        ("awkward/small.h5mu", (60, 30), "ACTB"),
        ("formats/kallisto_bustools/genes.loom", (29, 17), "ENSMUSG00000026034"),
    ],
)
def test_published_files(name, shape, gene, public_data, converted):
    written = converted(public_data / name)
    assert written.shape == shape and written.var_names[0] == gene and written.X.sum() > 0
