"""No command replaces a file that it reads, or a user's file that was not named."""

import shutil
from pathlib import Path

import anndata
import h5py
import pandas as pd
import pytest

from tests.io import files


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(wsvd):
    """Runs a command that must fail with this cause, and change no file."""

    def refused(line, cause):
        before = contents()
        assert cause in " ".join(wsvd(line, 2).err.split())
        assert contents() == before

    return refused


@pytest.fixture(params=[Path.symlink_to, Path.hardlink_to], ids=["symbolic", "hard"])
def link(request):
    return lambda name, target: request.param(Path(name), Path(target).absolute())


def test_files_that_options_name(refused):
    shutil.copy("counts.h5ad", "other.h5ad")
    files.save(Path("genes.csv"), "protein1\n")
    files.save(Path("settings.json"), "threads = 1\n")
    refused("project counts.h5ad --reference other.h5ad -o ./other.h5ad", "is the --reference file")
    refused("project counts.h5ad --reference counts.h5ad -o counts.h5ad", "is the --reference file")
    refused("fit counts.h5ad --se other.h5ad -o other.h5ad", "is the --se file")
    refused("impute effects.csv --se effects_se.csv -o effects_se.csv", "is the --se file")
    refused("impute proteins.csv --only genes.csv -o genes.csv", "is the --only file")
    refused("impute tenx --cell-labels genes.csv -o genes.csv", "is the --cell-labels file")
    refused("ppca proteins.csv --config settings.json --log settings.json -o a.h5ad", "is the --config file")


@pytest.mark.parametrize(
    ("line", "name", "target"),
    [
        ("ppca proteins.csv -o a.h5ad", "a.h5ad", "proteins.csv"),
        ("impute counts.h5ad -o a.csv", "a.csv", "counts.h5ad"),
        ("report counts.h5ad -o a.html", "a.html", "counts.h5ad"),
        ("poisson-fit counts.h5ad -o a.h5ad --log a.json", "a.json", "counts.h5ad"),
        ("poisson-fit tenx -o a.h5ad", "a.h5ad", "tenx/matrix.mtx.gz"),
        ("poisson-fit tenx -o a.h5ad --log a.json", "a.json", "tenx/barcodes.tsv.gz"),
        ("impute effects.csv --se effects_se.csv --sd -o a.csv", "a_sd.csv", "effects_se.csv"),
    ],
)
def test_a_link_to_an_input(line, name, target, link, refused):
    link(name, target)
    refused(line, f"Cannot write {name}")


def test_files_in_a_folder_that_is_read(refused):
    refused("impute tenx -o tenx/features.tsv.gz", "which this run reads")
    files.zarr(Path())
    refused("poisson-fit counts.zarr -o a.h5ad --log counts.zarr/obs/zarr.json", "part of the input")


def test_a_file_that_the_input_links_to(refused):
    shutil.copy("counts.h5ad", "other.h5ad")
    with h5py.File("counts.h5ad", "r+") as file:
        file["uns/elsewhere"] = h5py.ExternalLink("other.h5ad", "var")
    refused("poisson-fit counts.h5ad -k 2 -o other.h5ad", "which this run reads")


def test_two_outputs_that_are_one_file(wsvd):
    Path("a.json").symlink_to("a.h5ad")
    assert "the same file as a.json" in wsvd("ppca proteins.csv -o a.h5ad --log a.json", 2).err


def test_the_table_of_standard_deviations(wsvd, refused):
    shutil.copy("proteins.csv", "filled_sd.csv")
    refused("impute filled_sd.csv --sd -o filled.csv", "filled_sd.csv: it is the input")
    refused("impute proteins.csv --sd -o filled.csv", "not known to be an earlier output")
    shutil.copy("proteins.csv", "filled.csv")
    refused("impute filled.csv --sd -o filled.csv", "not known to be an earlier output")
    wsvd("impute proteins.csv -k 2 --sd -o again.csv")
    wsvd("impute proteins.csv -k 2 --sd --only protein1 -o again.csv")
    assert list(pd.read_csv("again_sd.csv", index_col=0)) == ["protein1"]


def test_the_input_is_replaced_only_by_all_that_it_held(wsvd, refused):
    refused("impute proteins.csv --only protein1 -o proteins.csv", "would be lost")
    refused("impute proteins.csv -k 2 --kind fitted -o proteins.csv", "observed values would be lost")
    files.save(Path("titled.csv"), "# run 7\n" + Path("proteins.csv").read_text())
    refused("impute titled.csv -o titled.csv", "lines outside the table would be lost")
    files.feature_counts(Path()).rename("annotated.tsv")
    refused("impute annotated.tsv -o annotated.tsv", "annotation 'Chr' would be lost")
    files.cell_ranger_h5(Path()).rename("tenx.h5ad")
    refused("poisson-fit tenx.h5ad -o tenx.h5ad", "it is the input")

    before = pd.read_csv("proteins.csv", index_col=0)
    wsvd("impute proteins.csv -k 2 -o proteins.csv")
    after = pd.read_csv("proteins.csv", index_col=0)
    assert after.notna().all(axis=None)
    pd.testing.assert_frame_equal(after.where(before.notna()), before)
    wsvd("poisson-fit counts.h5ad -k 2 -o counts.h5ad")
    assert "X_pca" in anndata.read_h5ad("counts.h5ad").obsm


def test_export_replaces_only_an_earlier_export(wsvd, refused):
    wsvd("ppca proteins.csv -k 2 -o fitted.h5ad")
    for name, text in (("cells", "cell,donor\na,1\n"), ("scores", "cell,PC_1\na,1\n")):
        files.save(Path(name, f"{name}.csv"), text)
        refused(f"export fitted.h5ad -o {name}", f"{name}.csv: a file of that name is there")
    wsvd("export fitted.h5ad -o tables")
    wsvd("export fitted.h5ad -o tables")
    Path("tables/genes.csv").rename("kept.csv")
    Path("tables/genes.csv").symlink_to("../kept.csv")
    refused("export fitted.h5ad -o tables", "genes.csv: a file of that name is there")
    Path("tables/genes.csv").unlink()
    files.save(Path("tables/cells.csv"), "cell,used,my_notes\na,1,b\n")
    refused("export fitted.h5ad -o tables", "cells.csv: a file of that name is there")
