"""Nothing that the input held is lost, and an output appears whole or not at all."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse

from tests.io import files
from tests.io.files import CELLS, COUNTS
from wsvd_cli.errors import UsageError, WsvdError
from wsvd_cli.io.dataset import Annotations, LayerStream
from wsvd_cli.io.elements import encoding
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.stores import copying
from wsvd_cli.io.write.atomic import atomic, check_output
from wsvd_cli.io.write.output import write_h5ad, write_table

SCORES = COUNTS[:, :3]
PLAIN = {"anndata", "dict", "dataframe", "array", "string-array", "string", "numeric-scalar", "categorical"}


def results(layer=COUNTS):
    uns = {"model": "é", "n": 3, "ok": True, "none": None, "names": ["a"], "empty": [], "deep": {"x": 0.5}}
    values = {("obsm", "X_pca"): SCORES, ("obs", "used"): COUNTS[:, 0] > 0, ("uns", "fit"): uns}
    return Annotations(
        values, LayerStream(("new",), "f4", ({"new": part} for part in np.array_split(layer, 4)))
    )


def full_adata():
    obs = pd.DataFrame({"kind": pd.Categorical(["b", "a", None] * 15, ["b", "a"], ordered=True)}, index=CELLS)
    obs["gaps"] = pd.array([1, None, 3] * 15, "Int64")
    records = np.rec.fromarrays([np.array(["a", "b"], object), [1.5, 2.5]], names=["name", "score"])
    adata = files.adata(
        obs=obs,
        layers={"dense": COUNTS + 1},
        obsm={"frame": obs.copy(), "X_umap": COUNTS[:, :2]},
        obsp={"graph": sparse.eye(45, format="csc")},
        uns={"note": "é", "deep": {"records": records, "n": 3, "names": ["x", "y"], "none": None}},
    )
    adata.raw = adata
    return adata


def contents(path):
    """Every array and attribute in a file."""
    with h5py.File(path) as file:
        paths = []
        file.visit(paths.append)
        return {
            name: (dict(file[name].attrs), file[name][()] if hasattr(file[name], "shape") else None)
            for name in paths
        }


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_all_that_anndata_knows_is_kept(kind, tmp_path, opened):
    before, path = full_adata(), tmp_path / f"in.{kind}"
    getattr(before, f"write_{kind}")(path)
    before = getattr(anndata, f"read_{kind}")(path)
    with opened(path) as dataset:
        write_h5ad(dataset, results(), tmp_path / "out.h5ad")
    after = anndata.read_h5ad(tmp_path / "out.h5ad")
    pd.testing.assert_frame_equal(after.obs, before.obs.assign(used=COUNTS[:, 0] > 0))
    pd.testing.assert_frame_equal(after.obsm["frame"], before.obsm["frame"])
    assert after.uns["deep"].pop("records").tolist() == before.uns["deep"].pop("records").tolist()
    assert_equal([after.uns["note"], after.uns["deep"]], [before.uns["note"], before.uns["deep"]])
    assert_array_equal(after.raw.X.toarray(), COUNTS)
    assert_array_equal(after.layers["dense"], COUNTS + 1)
    assert_array_equal(after.layers["new"], COUNTS)
    assert_array_equal(after.obsm["X_pca"], SCORES)
    assert after.obsp["graph"].format == "csc"
    assert after.uns["fit"]["model"] == "é" and "none" not in after.uns["fit"]
    after.write_h5ad(tmp_path / "again.h5ad")


def test_unknown_elements_are_kept(tmp_path, opened):
    with h5py.File(files.h5ad(tmp_path), "r+") as file:
        file["future/thing"] = np.arange(3)
        file["future"].attrs["encoding-type"] = "not-yet-invented"
    store = zarr.open_group(files.zarr(tmp_path), mode="a", use_consolidated=False)
    store.create_group("future", attributes={"encoding-type": "not-yet-invented"})["thing"] = np.arange(3)
    store["uns"].attrs["settings"] = {"a": None}
    for name in ("counts.h5ad", "counts.zarr"):
        with opened(tmp_path / name) as dataset:
            write_h5ad(dataset, results(), tmp_path / "out.h5ad")
        written = contents(tmp_path / "out.h5ad")
        assert_equal(written["future"], ({"encoding-type": "not-yet-invented"}, None))
        assert_array_equal(written["future/thing"][1], np.arange(3))
    assert written["uns"][0]["settings"] == '{"a": null}'


def test_only_encodings_that_every_reader_knows_are_written(tmp_path, opened):
    """anndata 0.13 writes nullable strings, which 0.12 will not write again and R cannot read."""
    with h5py.File(files.h5ad(tmp_path), "r+") as file:
        for name, mask in (("_index", np.zeros(45, bool)), ("note", np.arange(45) == 1)):
            encoding.write_element(file["obs"], name, {"values": CELLS, "mask": mask})
            file["obs"][name].attrs.update({"encoding-type": "nullable-string-array"})
        encoding.set_column_order(file["obs"], ["note"])
    with opened(tmp_path / "counts.h5ad") as dataset:
        assert dataset.labels("obs").tolist() == CELLS
        write_h5ad(dataset, results(), tmp_path / "out.h5ad")
    kinds = {attributes.get("encoding-type") for attributes, _ in contents(tmp_path / "out.h5ad").values()}
    assert kinds <= {*PLAIN, "csr_matrix", None}
    written = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert written.obs_names.tolist() == CELLS
    assert written.obs["note"].isna().tolist() == (np.arange(45) == 1).tolist()
    written.write_h5ad(tmp_path / "again.h5ad")


def test_links_are_followed_and_what_they_lead_to_is_left_alone(tmp_path, opened):
    (tmp_path / "in").mkdir()
    other = files.h5ad(tmp_path / "in", COUNTS, obsm={"X_pca": -SCORES}).rename(tmp_path / "in/other.h5ad")
    with h5py.File(files.h5ad(tmp_path / "in", obsm={"X_pca": -SCORES}), "r+") as file:
        del file["obs"]
        file["obs"] = h5py.ExternalLink("other.h5ad", "obs")
        file["layers/same"], file["obsm/old"] = h5py.SoftLink("/X"), h5py.SoftLink("/obsm/X_pca")
        file["uns/genes"] = file["var"]
        layout = h5py.VirtualLayout(COUNTS.shape, "f4")
        layout[:] = h5py.VirtualSource(str(other), "X", COUNTS.shape)
        encoding.mark(file.create_virtual_dataset("layers/virtual", layout), "array")
    untouched = other.read_bytes()
    annotations = results()
    annotations.values["var", "used"] = np.ones(24, bool)
    with opened(tmp_path / "in/counts.h5ad") as dataset:
        write_h5ad(dataset, annotations, tmp_path / "out.h5ad")
    assert other.read_bytes() == untouched
    other.unlink()
    written = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert written.obs_names.tolist() == CELLS and "used" in written.obs
    assert "used" in written.var and "used" not in written.uns["genes"]
    assert_array_equal(written.obsm["old"], -SCORES)
    assert_array_equal(written.layers["virtual"], COUNTS)
    assert_array_equal(written.layers["same"].toarray(), COUNTS)


def test_writing_over_the_input_replaces_results_and_keeps_its_mode_and_size(tmp_path, opened):
    path, sizes = files.h5ad(tmp_path), []
    path.chmod(0o640)
    for number in range(4):
        with opened(path, memory=0) as dataset:
            annotations = results(files.dense(dataset.matrix()) + number)
            annotations.values |= {("var", "gone"): None if number else np.ones(24), ("varm", "never"): None}
            write_h5ad(dataset, annotations, path)
        sizes.append(path.stat().st_size)
    written = anndata.read_h5ad(path)
    assert_array_equal(written.layers["new"], COUNTS + 3)
    assert (list(written.obs), list(written.var)) == (["used"], [])
    assert path.stat().st_mode & 0o777 == 0o640
    assert sizes[-1] < sizes[0] + 3 * COUNTS.nbytes + 2**14
    assert files.names_in(tmp_path) == [path.name]


def test_a_copy_that_is_begun_early_becomes_the_output_or_goes(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(copying, "EARLY_BYTES", range(2**31))
    copies, copy = [], shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda *paths: copies.append(paths) or copy(*paths))
    path, output = files.h5ad(tmp_path), tmp_path / "out.h5ad"
    with pytest.raises(ZeroDivisionError), opened(path, threads=2) as dataset:
        dataset.start_saving(output)
        raise ZeroDivisionError
    assert len(copies) == 1 and files.names_in(tmp_path) == [path.name]
    with opened(path, threads=2) as dataset:
        dataset.start_saving(output)
        write_h5ad(dataset, results(), output)
    assert len(copies) == 2 and files.names_in(tmp_path) == [path.name, output.name]
    assert_array_equal(anndata.read_h5ad(output).X.toarray(), COUNTS)


def test_an_input_that_changed_during_the_fit_is_not_copied(tmp_path, opened):
    with opened(files.h5ad(tmp_path)) as dataset:
        os.utime(tmp_path / "counts.h5ad", (0, 0))
        with pytest.raises(WsvdError, match="changed while"):
            write_h5ad(dataset, results(), tmp_path / "out.h5ad")
    assert files.names_in(tmp_path) == ["counts.h5ad"]


def test_a_reader_of_the_old_output_is_not_disturbed(tmp_path, opened):
    output = files.h5ad(tmp_path).rename(tmp_path / "out.h5ad")
    (tmp_path / "link.h5ad").symlink_to(output)
    with h5py.File(output) as reader, opened(files.cell_ranger_3(tmp_path)) as dataset:
        write_h5ad(dataset, results(), tmp_path / "link.h5ad")
        assert "X_pca" not in reader["obsm"]
    assert "X_pca" in anndata.read_h5ad(output).obsm


def test_runs_share_an_input_and_an_output_folder(tmp_path, opened):
    def run(number):
        with opened(tmp_path / "counts.h5ad", memory=0) as dataset:
            write_h5ad(
                dataset, results(files.dense(dataset.matrix()) + number), tmp_path / f"{number % 2}.h5ad"
            )

    files.h5ad(tmp_path, sparse.csc_matrix(COUNTS))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert files.names_in(tmp_path) == ["0.h5ad", "1.h5ad", "counts.h5ad"]
    assert np.unique(anndata.read_h5ad(tmp_path / "1.h5ad").layers["new"] - COUNTS).tolist() in ([1], [3])


@pytest.mark.parametrize("failure", [KeyboardInterrupt, SystemExit, ZeroDivisionError])
@pytest.mark.parametrize("name", ["out.h5ad", "out.csv"])
def test_a_failure_part_way_leaves_the_old_output(name, failure, tmp_path, opened):
    def chunks():
        yield COUNTS[:5]
        raise failure

    output = files.save(tmp_path / "results" / name, "earlier")
    with opened(files.cell_ranger_3(tmp_path)) as dataset, pytest.raises(failure):
        if name == "out.csv":
            write_table(dataset, chunks(), output)
        else:
            stream = LayerStream(("new",), "f4", ({"new": chunk} for chunk in chunks()))
            write_h5ad(dataset, Annotations({}, stream), output)
    assert files.names_in(output.parent) == [name]
    assert output.read_text() == "earlier"


FULL_DISK = """
import os, resource, sys
from pathlib import Path
import numpy as np
from wsvd_cli.errors import WsvdError
from wsvd_cli.io import dataset
from wsvd_cli.io.write import output
from wsvd_cli.io import reading

def run(memory):
    with reading.open_dataset(source, reading.ReadOptions(), memory=memory, scratch=Path()) as data:
        data.matrix()
        stream = dataset.LayerStream(("new",), "f8", iter([{"new": np.ones(data.shape)}]))
        output.write_h5ad(data, dataset.Annotations({("obs", "a"): np.ones(45)}, stream), Path("out.h5ad"))

source = Path(sys.argv[1])
run(0)
earlier = Path("out.h5ad").read_bytes()
for limit in range(0, len(earlier) - 100, len(earlier) // int(sys.argv[2])):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for memory in (0, 2**30):
        try:
            run(memory)
        except WsvdError as error:
            assert str(error).startswith("Cannot write") and "too large" in str(error), error
        else:
            raise AssertionError(f"wrote {len(earlier)} bytes under a limit of {limit}")
        assert os.listdir() == ["out.h5ad"] and Path("out.h5ad").read_bytes() == earlier
"""


@pytest.mark.parametrize(("layout", "points"), [("h5ad CSC", 25), ("Cell Ranger 3", 25), ("zarr CSR", 6)])
def test_a_disk_that_fills_at_any_point(layout, points, tmp_path):
    path = files.WRITERS[layout](tmp_path)
    (tmp_path / "results").mkdir()
    run = subprocess.run(
        [sys.executable, "-c", FULL_DISK, path, str(points)], cwd=tmp_path / "results", capture_output=True
    )
    assert (run.returncode, run.stderr.decode()) == (0, "")


def test_a_disk_that_fills_amid_more_names_than_hdf5_caches(tmp_path):
    script = """
import resource
from pathlib import Path
from wsvd_cli.io.elements import encoding
from wsvd_cli.io.write import output
from wsvd_cli.io.elements import store
resource.setrlimit(resource.RLIMIT_FSIZE, (12_000_000, resource.RLIM_INFINITY))
with output.atomic(Path("out.h5ad")) as path, store.open_for_writing(path) as file:
    encoding.write_element(file, "names", ["ACGT" * 8] * 500_000)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    assert "Cannot write out.h5ad: file too large" in run.stderr.splitlines()[-1]
    assert not files.names_in(tmp_path)


def test_outputs_that_could_not_be_written_are_refused_first(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        check_output(tmp_path / "absent/out.h5ad")
    with pytest.raises(UsageError, match="is a folder"):
        check_output(tmp_path)
    with pytest.raises(WsvdError, match="needs 1,000,000,000,000 MB"):
        check_output(tmp_path / "out.h5ad", 10**18)
    with pytest.raises(WsvdError, match="too long"):
        check_output(tmp_path / ("a" * 300))
    with pytest.raises(WsvdError, match="too long"):
        check_output(tmp_path / ("a" * 300) / "out.h5ad")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(WsvdError, match="symbolic links"):
        check_output(tmp_path / "loop")
    (tmp_path / "loop").unlink()
    check_output(tmp_path / ("a" * 250))
    assert not files.names_in(tmp_path)


def test_a_read_only_file_or_folder_is_refused_first(tmp_path, monkeypatch):
    def touch(path):  # root may write anywhere, whatever the mode
        raise PermissionError(errno.EACCES, "", str(path))

    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(UsageError, match="is read-only"):
        check_output(files.save(tmp_path / "kept.h5ad", ""))
    monkeypatch.setattr(Path, "touch", touch)
    with pytest.raises(WsvdError, match="permission denied"):
        check_output(tmp_path / "out.h5ad")


def test_nothing_is_seen_until_the_end(tmp_path):
    with atomic(tmp_path / "a.txt") as temporary:
        temporary.write_text("whole")
        assert not (tmp_path / "a.txt").exists()
    assert files.names_in(tmp_path) == ["a.txt"]


@pytest.mark.parametrize("make", [files.adata, full_adata])
def test_an_anndata_in_memory_is_written_too(make, tmp_path):
    write_h5ad(MemoryDataset(make()), results(), tmp_path / "out.h5ad")
    written = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert_array_equal(written.X.toarray(), COUNTS)
    assert set(written.obs) == {*make().obs, "used"}
