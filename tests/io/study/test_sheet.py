from pathlib import Path

import numpy as np
import pytest

from tests.io.files import save
from wsvd_cli.errors import DataError
from wsvd_cli.io.study.sheet import list_samples, read_sheet

CLEAN = "sample,path,donor,dose\n001,a.h5ad,007,0.5\nNA,day 2/b.h5ad,12,2\n"
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("0.5", "0,5"),
    "capitals": CLEAN.replace("sample,path", "Sample, PATH "),
    "Excel": "\ufeff" + CLEAN.replace("\n", ",,\r\n") + ",,,,,\r\n",
    "titles": "Our study, March\n\nsample sheet,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "a remark": CLEAN + "# the third failed\n",
    "rows commented out": CLEAN + "#003,c.h5ad,9,high\n# 004 failed, so it is out\n",
    "write.csv": '"","sample","path","donor","dose"\n"1","001","a.h5ad","007",0.5\n'
    '"2","NA","day 2/b.h5ad","12",2\n',
    "write.table": '"sample" "path" "donor" "dose"\n"1" "001" "a.h5ad" "007" 0.5\n'
    '"2" "NA" "day 2/b.h5ad" "12" 2\n',
    "Windows paths": CLEAN.replace("/", "\\"),
}


@pytest.fixture
def folder(tmp_path):
    for name in ("a.h5ad", "day 2/b.h5ad"):
        save(tmp_path / name, "")
    return tmp_path


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_sheet_reads_the_same_however_it_was_saved(folder, text):
    sheet = read_sheet(save(folder / "samples.csv", text))
    assert [sample.name for sample in sheet.samples] == ["001", "NA"]
    assert sheet.paths == [folder / "a.h5ad", folder / "day 2/b.h5ad"]
    assert list(sheet.columns) == ["donor", "dose"]
    assert sheet.columns["donor"].text().tolist() == ["007", "12"]
    assert sheet.columns["dose"].tolist() == [0.5, 2]


def test_names_that_all_start_with_a_number_sign(folder):
    sheet = read_sheet(save(folder / "samples.csv", "sample,path\n#1,a.h5ad\n#2,day 2/b.h5ad\n"))
    assert [sample.name for sample in sheet.samples] == ["#1", "#2"]


@pytest.mark.parametrize(
    "rows",
    [
        'a,a.h5ad,"1,000",0.5,"two\nlines"\nb,day 2/b.h5ad,"12,500",2,',
        "a;a.h5ad;1.000;0,5;two lines\nb;day 2/b.h5ad;12.500;2;",
        "a\ta.h5ad\t1\xa0000\t0,5\ttwo lines\nb\tday 2/b.h5ad\t12\xa0500\t2\t",
        "a;a.h5ad;1000;0.500;two lines\nb;day 2/b.h5ad;12500;2.000;",
    ],
)
def test_numbers_and_text_as_a_spreadsheet_shows_them(folder, rows):
    header = rows[1].join(["sample", "path", "cells", "dose", "note"])
    columns = read_sheet(save(folder / "samples.csv", f"{header}\n{rows}\n")).columns
    assert (columns["cells"].tolist(), columns["dose"].tolist()) == ([1000, 12500], [0.5, 2])
    assert columns["note"].text().tolist() == ["two lines", ""]


def test_other_columns_keep_their_kind(folder):
    text = "path,sample,sorted,age,run,sex\na.h5ad,a,TRUE,NA,1.1,NA\nday 2/b.h5ad,b,FALSE,61,1.10,F\n"
    columns = read_sheet(save(folder / "samples.csv", text)).columns
    assert columns["sorted"].tolist() == [True, False]
    np.testing.assert_array_equal(columns["age"], [np.nan, 61])
    assert columns["run"].text().tolist() == ["1.1", "1.10"]
    assert columns["sex"].codes.tolist() == [-1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "sample,path\n\na,a.h5ad\nb,a.h5a\n",
            r"row 4 \(sample 'b'\).*does not exist. Did you mean 'a.h5ad'",
        ),
        ("sample,path\nb,a.h5ad/x\n", r"row 2 .*does not exist"),
        ("sample,path\na,a.h5ad\na,day 2/b.h5ad\n", r"row 3 .*repeated from .*row 2"),
        ("sample,path\na,a.h5ad\nb\n", "row 3 has no path"),
        ("sample,path\n,a.h5ad\n", "row 2 has no sample name"),
        ("sample,path\na,a.h5ad\nb,x,y\nc,a.h5ad\n", "row 3 has 3 fields"),
        ("sample,file\na,a.h5ad\n", "needs one column named 'path'"),
        ("a,a.h5ad\nb,b.h5ad\n", "needs one column named 'sample'"),
        ("sample,path\n", "no rows"),
        ("\n", "is empty"),
    ],
)
def test_a_faulty_sheet_is_refused_with_its_row(folder, text, message):
    with pytest.raises(DataError, match=message):
        read_sheet(save(folder / "samples.csv", text))


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a.1.h5ad", "x/001.csv.gz", "raw.h5ad"], ["a.1", "001", "raw"]),
        (["s1/outs/filtered_feature_bc_matrix.h5", "s2_raw_feature_bc_matrix.h5"], ["s1", "s2"]),
        (["GSM1_tumour_matrix.mtx.gz", "s/Solo.out/Gene/filtered/matrix.mtx"], ["GSM1_tumour", "s"]),
        (["a/rna/counts.csv", "b/rna/counts.csv", "c.csv"], ["a", "b", "c"]),
    ],
)
def test_a_sample_is_named_after_its_file(tmp_path, files, names):
    sheet = list_samples([save(tmp_path / file, "") for file in files])
    assert [sample.name for sample in sheet.samples] == names


def test_inputs_that_only_their_format_tells_apart_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"input 2 \(sample 'a'\).*repeated"):
        list_samples([save(tmp_path / name, "") for name in ("a.csv", "a.h5ad")])


def test_a_workbook_is_refused_with_the_remedy():
    with pytest.raises(DataError, match="CSV UTF-8"):
        read_sheet(Path("samples.xlsx"))
