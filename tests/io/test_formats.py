"""One matrix in every format, in memory and on disk."""

import pickle

import anndata
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.io import files
from tests.io.files import CELLS, COUNTS, GENES, WRITERS
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.io.dataset import Annotations
from wsvd_cli.io.write.output import write_h5ad


@pytest.mark.parametrize("memory", [2**30, 0], ids=["memory", "disk"])
@pytest.mark.parametrize("layout", WRITERS)
def test_every_format_reads_and_writes_the_same_matrix(layout, memory, tmp_path, opened, caplog, tiny_pieces):
    with opened(WRITERS[layout](tmp_path), memory=memory, threads=2) as dataset:
        source = dataset.matrix()
        assert source.on_disk == (memory == 0)
        if source.on_disk:
            handle = pickle.dumps(source)
            assert len(handle) < 2000
            source = pickle.loads(handle)
        assert_array_equal(files.dense(source), COUNTS)
        rows = source.read(7, 19)
        if sparse.issparse(rows):  # the same order of entries, so the same sums
            assert_array_equal(rows.indices, sparse.csr_array(COUNTS[7:19]).indices)
        write_h5ad(dataset, Annotations(), tmp_path / "out.h5ad")
    assert caplog.text.count("45 cells × 24 genes") == 1
    written = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert_array_equal(written.to_df(), COUNTS)
    assert (written.obs_names.tolist(), written.var_names.tolist()) == (CELLS, GENES)


def test_a_scratch_copy_comes_back_into_memory_if_it_fits(tmp_path, opened, tiny_pieces):
    with opened(files.cell_ranger_3(tmp_path), memory=10 * np.count_nonzero(COUNTS)) as dataset:
        assert not dataset.matrix().on_disk
        assert_array_equal(files.dense(dataset.matrix()), COUNTS)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, SystemExit, OSError])
def test_a_scratch_copy_goes_when_the_run_fails(failure, tmp_path, opened, scratch, tiny_pieces):
    with pytest.raises(failure), opened(files.cell_ranger_3(tmp_path), memory=0):
        assert list(scratch.rglob("*.h5"))
        raise failure


def test_two_genomes_in_an_h5_file_need_a_choice(tmp_path, read):
    path = files.cell_ranger_h5(tmp_path, groups=["hg19", "mm10"])
    with pytest.raises(DataError, match=r"hg19, mm10. Choose one with --genome"):
        read(path)
    with pytest.raises(UsageError, match="no genome 'rn6'"):
        read(path, genome="rn6")
    assert_array_equal(read(path, genome="mm10").values, COUNTS)


@pytest.mark.parametrize("memory", [2**30, 0])
def test_two_genomes_in_one_matrix_can_be_parted(memory, tmp_path, read, caplog):
    path = files.cell_ranger_h5(tmp_path, genomes=["hg19"] * 10 + ["mm10"] * 12 + [""] * 2)
    assert read(path).genes == GENES
    assert "--genome" in caplog.text
    mouse = read(path, genome="mm10", memory=memory)
    assert mouse.genes == GENES[10:]
    assert_array_equal(mouse.values, COUNTS[:, 10:])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.rds", "R object"),
        ("a.XLSX", "workbook"),
        ("a.tar.gz", "Unpack"),
        ("a.h5ad.gz", "gunzip"),
        ("a.loom", "damaged"),
        ("a.h5ad", "damaged"),
        ("a.zip", "damaged"),
    ],
)
def test_other_files_are_refused_with_a_remedy(name, cause, tmp_path, read):
    with pytest.raises(DataError, match=cause):
        read(files.save(tmp_path / name, "a,b\n"))


def test_a_missing_file_and_an_empty_folder(tmp_path, read):
    with pytest.raises(DataError, match=r"absent.csv: no such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(DataError, match=r"holds no .mtx file"):
        read(tmp_path)


@pytest.mark.parametrize("option", [{"cells_in": "columns"}, {"genome": "hg19"}, {"cell_labels": "a.txt"}])
def test_options_that_cannot_apply_are_not_ignored(option, tmp_path, read):
    with pytest.raises(UsageError, match=next(iter(option)).replace("_", "-")):
        read(files.h5ad(tmp_path), **option)
