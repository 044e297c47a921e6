"""Damaged files give a message: never a traceback, a crash or wrong numbers."""

import anndata
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.io import files
from tests.io.files import COUNTS, WRITERS
from wsvd_cli.errors import DataError
from wsvd_cli.io.memory import MemoryDataset

PACKED = ["Cell Ranger 3", "BD zip", "tabs gzipped"]
LAYOUTS = [
    *PACKED,
    "h5ad CSR",
    "h5ad gzip integers",
    "zarr CSR",
    "Cell Ranger 3 h5",
    "Cell Ranger 2",
    "Parse",
]


def largest_file(path):
    inside = [file for file in (*path.glob("X/**/*"), *path.rglob("*.mtx*")) if file.is_file()]
    return max(inside or [path], key=lambda file: file.stat().st_size)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.95])
@pytest.mark.parametrize("layout", [*LAYOUTS, "write.csv"])
def test_a_file_cut_short(layout, kept, tmp_path, read):
    path = WRITERS[layout](tmp_path)
    content = largest_file(path).read_bytes()
    largest_file(path).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(DataError, match=tmp_path.name):
        read(path)


@pytest.mark.parametrize("layout", PACKED)
def test_a_changed_byte_under_a_checksum_is_caught_or_harmless(layout, tmp_path, read):
    path = WRITERS[layout](tmp_path)
    file = largest_file(path)
    content, caught = file.read_bytes(), 0
    for at in np.linspace(0, len(content) - 1, 40).astype(int):
        file.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            assert_array_equal(read(path).values, COUNTS)
        except DataError:
            caught += 1
    assert caught > 10


def test_a_zarr_store_that_was_copied_in_part(tmp_path, read):
    chunks = [file for file in (files.zarr(tmp_path) / "X/data").rglob("0") if file.is_file()]
    chunks[0].unlink()
    with pytest.raises(DataError, match="files of X/data are missing"):
        read(tmp_path / "counts.zarr")


def zarr_in_chunks(folder, matrix, length):
    store = zarr.open_group(files.zarr(folder, matrix), mode="a", use_consolidated=False)
    for part in ("data", "indices"):
        store["X"].create_array(part, data=getattr(matrix, part), chunks=(length,), overwrite=True)
    return folder / "counts.zarr"


def test_zarr_leaves_out_chunks_of_zeros(tmp_path, read, caplog):
    matrix = sparse.csr_matrix(COUNTS)
    matrix.data[100:200] = 0
    assert_array_equal(read(zarr_in_chunks(tmp_path, matrix, 100)).values, matrix.toarray())
    assert "no file for 1 of its" in caplog.text
    values = COUNTS.copy()
    values[20:, 0], values[20:, 1:] = 1, 0
    path = zarr_in_chunks(tmp_path, sparse.csr_matrix(values), 10)
    assert_array_equal(read(path).values, values)
    (path / "X/indices/c/1").unlink()
    with pytest.raises(DataError, match="files of X/indices are missing"):
        read(path)


def test_a_last_shard_that_is_not_full_lacks_nothing(tmp_path, read, caplog):
    matrix = sparse.csr_matrix(COUNTS)
    group = zarr.open_group(path := zarr_in_chunks(tmp_path, matrix, 100))["X"]
    group.create_array("data", data=matrix.data, chunks=(100,), shards=(5000,), overwrite=True)
    assert_array_equal(read(path).values, COUNTS)
    assert "no file" not in caplog.text


@pytest.mark.parametrize("bug", [AttributeError, TypeError])
def test_our_own_bug_is_not_blamed_on_the_file(bug, tmp_path, read, monkeypatch):
    def fail(*_):
        raise bug

    monkeypatch.setattr("wsvd_cli.io.stores.anndata_file.check_shape", fail)
    with pytest.raises(bug):
        read(files.h5ad(tmp_path))


def test_a_group_in_place_of_an_array(tmp_path, read):
    with h5py.File(files.h5ad(tmp_path), "r+") as file:
        del file["X/indptr"]
        file.create_group("X/indptr")
    with pytest.raises(DataError, match="damaged"):
        read(tmp_path / "counts.h5ad")


def test_a_damaged_gzip_chunk(tmp_path, read):
    path = WRITERS["h5ad gzip integers"](tmp_path)
    with h5py.File(path) as file:
        at = file["X/data"].id.get_chunk_info(0).byte_offset + 30
    content = path.read_bytes()
    path.write_bytes(content[:at] + bytes(8) + content[at + 8 :])
    with pytest.raises(DataError, match=r"\(X\) is damaged"):
        read(path)


@pytest.mark.parametrize("memory", [2**30, 0])
@pytest.mark.parametrize("layout", ["h5ad CSR", "h5ad CSC", "Cell Ranger 3 h5"])
@pytest.mark.parametrize(
    ("part", "at", "value", "cause"),
    [
        ("indices", 5, 45, "sparse index 45"),
        ("indices", 5, -1, "sparse index -1"),
        ("indptr", 3, 0, "offsets do not rise"),
        ("indptr", -1, 10**6, "offsets do not rise"),
        ("indptr", 0, 1, "offsets run from 1"),
    ],
)
def test_bad_sparse_structure(part, at, value, cause, layout, memory, tmp_path, read):
    path = WRITERS[layout](tmp_path)
    with h5py.File(path, "r+") as file:
        file["X" if "X" in file else "matrix"][part][at] = value
    with pytest.raises(DataError, match=cause):
        read(path, memory=memory)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
def test_bad_indices_in_memory(form):
    adata = files.adata(form(COUNTS))
    adata.X.indices[0] = 10**6
    with pytest.raises(DataError, match="sparse index 1000000"):
        MemoryDataset(adata).matrix()


@pytest.mark.parametrize(
    ("path", "values", "cause"),
    [
        ("obs/kind/codes", np.full(45, 2), "codes outside its 2 categories"),
        ("obs/kind/codes", np.zeros(44, int), r"obs\['kind'\] has the shape \(44,\)"),
        ("obsm/scores", COUNTS[1:], r"obsm\['scores'\] has the shape \(44, 24\)"),
    ],
)
def test_annotations_that_do_not_fit_the_cells(path, values, cause, tmp_path, opened):
    adata = files.adata(obsm={"scores": COUNTS})
    adata.obs["kind"] = ["a", "b", "a"] * 15
    adata.write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        del file[path]
        file[path] = values
    with opened(tmp_path / "a.h5ad") as dataset, pytest.raises(DataError, match=cause):
        dataset.column("obs", "kind"), dataset.get(("obsm", "scores"))


def test_too_few_barcodes_in_an_h5_file(tmp_path, read):
    with h5py.File(files.cell_ranger_h5(tmp_path), "r+") as file:
        del file["matrix/barcodes"]
        file["matrix/barcodes"] = np.array(files.CELLS[1:], "S")
    with pytest.raises(DataError, match="names do not match its 45 cells"):
        read(tmp_path / "counts.h5")


def test_absurd_and_empty_shapes(tmp_path, read):
    with h5py.File(files.h5ad(tmp_path), "r+") as file:
        file["X"].attrs["shape"] = 45, 10**12
    with pytest.raises(DataError, match="shape is 45 × 1,000,000,000,000"):
        read(tmp_path / "counts.h5ad")
    with h5py.File(files.cell_ranger_h5(tmp_path), "r+") as file:
        file["matrix/shape"][1] = 10**12
    with pytest.raises(DataError, match="beyond the limits"):
        read(tmp_path / "counts.h5")
    with pytest.raises(DataError, match="is empty"):
        MemoryDataset(anndata.AnnData(np.zeros((0, 3))))


def test_a_matrix_of_text_and_a_stranger_h5(tmp_path, read):
    with h5py.File(files.h5ad(tmp_path), "r+") as file:
        del file["X"]
        file["X"] = COUNTS.astype("S")
    with pytest.raises(DataError, match="not real numbers"):
        read(tmp_path / "counts.h5ad")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["numbers"] = COUNTS
    with pytest.raises(DataError, match="neither AnnData nor a Cell Ranger matrix"):
        read(tmp_path / "other.h5")


def test_a_compression_plug_in_that_is_not_installed(tmp_path, read):
    with h5py.File(files.h5ad(tmp_path), "r+") as file:
        del file["X"]
        layout = {"chunks": COUNTS.shape, "compression": 32015, "allow_unknown_filter": True}
        file.create_dataset("X", COUNTS.shape, "f4", **layout).id.write_direct_chunk((0, 0), b"zstd")
    with pytest.raises(DataError, match="HDF5 plug-in"):
        read(tmp_path / "counts.h5ad")
