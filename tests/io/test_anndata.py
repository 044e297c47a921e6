"""AnnData on disk and in memory."""

import os
import pickle
import subprocess
import sys
from contextlib import ExitStack

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from anndata.experimental import read_lazy
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.io import files
from tests.io.files import CELLS, COUNTS, GENES, dense
from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import Annotations, LayerStream
from wsvd_cli.io.elements import encoding
from wsvd_cli.io.elements.inflating import read_span
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.write.output import write_h5ad

OBS = pd.DataFrame(
    {
        "kind": pd.Categorical(["b", "a", None] * 15),
        "lane": pd.Categorical([1, 2, 10] * 15),
        "text": [f"t{number}" for number in range(45)],
        "gaps": pd.array([1, None, 3] * 15, "Int64"),
        "flag": [True, False, True] * 15,
    },
    index=CELLS,
)


@pytest.fixture(
    params=["h5ad", "zarr", "h5ad 0.14", "zarr 0.14", "memory", "h5ad backed", "h5ad lazy", "zarr lazy"]
)
def as_dataset(request, tmp_path, opened):
    """Turns an AnnData into each kind of data set."""
    kind, _, way = request.param.partition(" ")
    with ExitStack() as stack:

        def as_dataset(adata):
            if kind == "memory":
                return MemoryDataset(adata)
            path = tmp_path / f"a.{kind}"
            getattr(adata, f"write_{kind}")(path, compat="0.14" if way == "0.14" else "0.13")
            if way not in ("backed", "lazy"):
                return stack.enter_context(opened(path, memory=0))
            adata = anndata.read_h5ad(path, backed="r") if way == "backed" else read_lazy(path)
            stack.callback(adata.file.close)
            return MemoryDataset(adata)

        yield as_dataset


def test_columns_and_slots(as_dataset):
    uns = {"fit": {"name": "é", "rank": 3, "ok": True, "levels": np.array(["a", "b"]), "trace": np.ones(2)}}
    dataset = as_dataset(files.adata(obs=OBS.copy(), obsm={"X": COUNTS[:, :2]}, uns=uns))
    assert dataset.keys("obs") == list(OBS)
    assert dataset.keys("layers") == []
    assert dataset.column("obs", "kind").text()[:3].tolist() == ["b", "a", ""]
    assert dataset.column("obs", "lane").levels.tolist() == ["1", "2", "10"]
    assert dataset.column("obs", "text").text().tolist() == OBS["text"].tolist()
    assert_array_equal(dataset.column("obs", "gaps")[:3], [1, np.nan, 3])
    assert dataset.column("obs", "flag").dtype == bool
    assert_array_equal(dataset.get(("obsm", "X")), COUNTS[:, :2])
    np.testing.assert_equal(dict(dataset.get(("uns", "fit"))), uns["fit"])
    assert dataset.get(("uns", "fit"))["levels"].dtype == object
    assert dataset.labels("obs").tolist() == CELLS


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_layers_and_raw(form, as_dataset):
    adata = files.adata(form(COUNTS), layers={"twice": form(2 * COUNTS)})
    adata.raw = adata
    dataset = as_dataset(adata[:, [7, 2, 5]].copy())
    assert dataset.keys("layers") == ["twice", "raw"]
    for layer, factor in ((None, 1), ("twice", 2), ("raw", 1)):
        assert_array_equal(dense(dataset.matrix(layer)), factor * COUNTS[:, [7, 2, 5]])
    with pytest.raises(DataError, match=r"no layer 'counts'. Give --layer one of: twice, raw"):
        dataset.matrix("counts")


def test_raw_that_lacks_a_gene():
    adata = files.adata()
    adata.raw = adata[:, 1:]
    with pytest.raises(DataError, match="lacks 1 of the 24 genes, such as 'Sym0'"):
        MemoryDataset(adata).matrix("raw")


def repeated_genes(kept, ids=False, change=np.log1p, values=COUNTS[:, :4]):
    """X keeps some of four genes, of which the last three share a name."""
    var = pd.DataFrame({"gene_ids": files.IDS[:4]} if ids else {}, index=["a", "b", "b", "b"])
    adata = anndata.AnnData(change(values[:, kept]), var=var.iloc[kept])
    adata.raw = anndata.AnnData(sparse.csr_matrix(values), var=var)
    return adata


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("kept", [[0, 2], [3, 1], [3, 2, 1]])
def test_repeated_names_in_raw(kept, tmp_path, read):
    everywhere = COUNTS[:, :4] + 1
    repeated_genes(kept, True, np.ones_like, everywhere).write_h5ad(tmp_path / "ids.h5ad")
    assert_array_equal(read(tmp_path / "ids.h5ad", "raw").values, everywhere[:, kept])
    for change in (np.log1p, lambda values: (values - values.mean(0)) / values.std(0)):
        found = dense(MemoryDataset(repeated_genes(kept, change=change)).matrix("raw"))
        assert_array_equal(found, COUNTS[:, kept])


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_repeated_names_in_raw_with_nothing_to_tell_them_apart():
    with pytest.raises(DataError, match="3 genes called 'b', and nothing shows which"):
        MemoryDataset(repeated_genes([0, 2], change=np.ones_like)).matrix("raw")
    whole = MemoryDataset(repeated_genes([1, 2, 3], change=np.ones_like))
    assert_array_equal(dense(whole.matrix("raw")), COUNTS[:, 1:4])


def test_a_file_that_this_process_has_open(tmp_path, read):
    for mode in ("r", "r+"):
        backed = anndata.read_h5ad(files.h5ad(tmp_path), backed=mode)
        assert_array_equal(read(backed.filename).values, COUNTS)
        backed.file.close()


@pytest.mark.parametrize("dtype", ["f2", ">f4", "u1", "i8", "?"])
def test_any_real_type(dtype, tmp_path, read):
    values = (COUNTS % 100).astype(dtype)
    with h5py.File(files.h5ad(tmp_path), "r+") as file:
        del file["X"]
        file["X"] = values
    found = read(tmp_path / "counts.h5ad").values
    assert_array_equal(found, values)
    assert found.dtype.isnative and found.dtype != np.float16


def test_repeated_entries_add_up_without_changing_the_callers_matrix():
    matrix = sparse.csr_matrix((np.array([200, 1, 200], "u1"), [2, 0, 2], [0, 3, 3]), (2, 3))
    assert dense(MemoryDataset(anndata.AnnData(matrix)).matrix()).tolist() == [[1, 0, 400], [0, 0, 0]]
    assert matrix.indices.tolist() == [2, 0, 2]


def test_a_view_is_annotated_and_its_parent_is_not():
    parent = files.adata(obs=OBS.copy())
    view = parent[:10]
    dataset = MemoryDataset(view)
    assert_array_equal(dense(dataset.matrix()), COUNTS[:10])
    stream = LayerStream(("new",), np.float32, ({"new": part} for part in np.split(COUNTS[:10], 2)))
    dataset.annotate(
        Annotations({("uns", "a"): {"b": 1}, ("obs", "flag"): None, ("obs", "no"): None}, stream)
    )
    assert_array_equal(view.layers["new"], COUNTS[:10])
    assert view.uns["a"] == {"b": 1} and "flag" not in view.obs
    assert not parent.uns and "flag" in parent.obs


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
@pytest.mark.parametrize("referenced", [True, False])
def test_a_file_converted_from_seurat(referenced, tmp_path, opened):
    """SeuratDisk writes the 0.7 layout, and may not point from a factor to its levels."""
    matrix = sparse.csr_matrix(COUNTS, dtype=np.float64)
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X/data"], file["X/indices"], file["X/indptr"] = matrix.data, matrix.indices, matrix.indptr
        file["X"].attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": COUNTS.shape}
        )
        for axis, names in (("obs", CELLS), ("var", GENES)):
            file[f"{axis}/_index"] = np.array(names, "S")
            marks = {"_index": b"_index", "encoding-type": b"dataframe", "encoding-version": b"0.1.0"}
            file[axis].attrs.update({name: np.array([mark]) for name, mark in marks.items()})
        file["obs/ident"], file["obs/__categories/ident"] = (
            np.int32([0, 1, -(2**31)] * 15),
            np.array([b"a", b"b"]),
        )
        if referenced:
            file["obs/ident"].attrs["categories"] = file["obs/__categories/ident"].ref
        file["obs"].attrs["column-order"] = np.array([b"ident"])
    with opened(tmp_path / "a.h5ad") as dataset:
        assert_array_equal(dense(dataset.matrix()), COUNTS)
        assert dataset.column("obs", "ident").text()[:3].tolist() == ["a", "b", ""]
        write_h5ad(
            dataset, Annotations({("obs", "new"): dataset.column("obs", "ident")}), tmp_path / "out.h5ad"
        )
    written = anndata.read_h5ad(tmp_path / "out.h5ad").obs
    for name in ("ident", "new"):
        assert written[name].tolist()[:2] == ["a", "b"] and written[name].isna().sum() == 15


@pytest.mark.parametrize("shuffle", [False, True])
def test_inflating_chunks_agrees_with_hdf5(shuffle, tmp_path):
    values = np.random.default_rng(0).integers(0, 2**20, 1003).astype(">i4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("a", (1003,), ">i4", chunks=(100,), compression="gzip", shuffle=shuffle)
        array[:500], array[700:] = values[:500], values[700:]
        array.id.write_direct_chunk((600,), values[600:700].tobytes(), filter_mask=0b11)
    with h5py.File(tmp_path / "a.h5") as file:
        for start, stop in ((0, 1003), (99, 101), (200, 300), (450, 750), (1003, 1003)):
            assert_array_equal(read_span(file["a"], start, stop, 2), file["a"][start:stop])


def test_offsets_beyond_32_bits(tmp_path, opened):
    """2³¹ entries that were never written, so take no space, lie before the last cell's three."""
    n_cells, n_genes = 2**15 + 1, 2**16
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        for axis, length in (("obs", n_cells), ("var", n_genes)):
            encoding.write_frame(file, axis, np.arange(length).astype(str), {})
        matrix = encoding.mark(file.create_group("X"), "csr_matrix")
        matrix.attrs["shape"] = n_cells, n_genes
        matrix["indptr"] = np.append(np.arange(n_cells) * n_genes, 2**31 + 3)
        for name in ("data", "indices"):
            matrix.create_dataset(name, (2**31 + 3,), "i4", chunks=(2**16,), compression="gzip")[-3:] = (
                4,
                5,
                9,
            )
    with opened(tmp_path / "a.h5ad") as dataset:
        source = dataset.matrix()
        assert source.on_disk and source.stored == 2**31 + 3
        last = source.read(n_cells - 1, n_cells)
        assert (last.indices.tolist(), last.data.tolist(), last.indptr.tolist()) == (
            [4, 5, 9],
            [4, 5, 9],
            [0, 3],
        )


def test_a_worker_notices_that_the_file_has_changed(tmp_path, opened):
    with opened(files.h5ad(tmp_path), memory=0) as dataset:
        handle = pickle.dumps(dataset.matrix())
    os.utime(tmp_path / "counts.h5ad", (0, 0))
    with pytest.raises(DataError, match="changed while"):
        pickle.loads(handle).read(0, 1)


def test_h5ad_in_and_out_needs_neither_anndata_nor_pandas(tmp_path):
    script = """
import sys
from pathlib import Path
from wsvd_cli.io import dataset
from wsvd_cli.io.write import output
from wsvd_cli.io import reading
with reading.open_dataset(Path("counts.h5ad"), reading.ReadOptions(), memory=2**30, scratch=Path()) as data:
    data.matrix(), data.gene_aliases(), data.column("obs", "text")
    output.write_h5ad(data, dataset.Annotations({("uns", "a"): {"b": "c"}}), Path("out.h5ad"))
assert not {"anndata", "pandas", "zarr"} & set(sys.modules)
"""
    files.h5ad(tmp_path, obs=OBS.copy())
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
