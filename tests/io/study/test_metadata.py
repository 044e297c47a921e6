import anndata
import numpy as np
import pandas as pd
import pytest

from tests.io.files import save
from wsvd_cli.errors import DataError
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.study.metadata import join_metadata

_rng = np.random.default_rng(0)
POOL = ["".join(_rng.choice(list("ACGT"), 16)) for _ in range(58)]
CELLS = pd.DataFrame(
    {"sample": np.repeat(["s_1", "002", "c"], 20), "bases": POOL[:20] + POOL[19:39] + POOL[38:]}
)
CELLS["number"], CELLS["fact"] = CELLS.index // 20 + 1, CELLS.index  # two barcodes are in two samples each


def dataset(names, **columns):
    obs = pd.DataFrame({name: list(values) for name, values in columns.items()}, index=list(names))
    return MemoryDataset(anndata.AnnData(np.ones((len(obs), 2)), obs))


STUDY = dataset(CELLS.bases + "-1-" + CELLS["sample"], sample=CELLS["sample"], barcode=CELLS.bases + "-1")
SECOND = dataset(CELLS.bases[20:40] + "-1")


def table(folder, spelling, *columns, rows=slice(None)):
    cells = CELLS[rows].sample(frac=1, random_state=0)
    cells.index = [spelling.format(**row) for row in cells.to_dict("records")]
    return save(folder / "cells.csv", cells[[*columns, "fact"]].to_csv())


@pytest.mark.parametrize(
    "spelling",
    [
        *("{bases}-1-{sample}", "{sample}_{bases}-1", "{sample}:{bases}", "{bases}_{sample}"),
        *("{bases}-{number}", "{bases}-1_{number}", "{bases}.{number}", "run{number}_{bases}-1"),
    ],
)
def test_a_studys_cells_are_found_however_another_tool_joined_them(tmp_path, spelling):
    assert join_metadata(STUDY, table(tmp_path, spelling)).column("obs", "fact").tolist() == list(range(60))


@pytest.mark.parametrize("spelling", ["{bases}", "{bases}-1", "{bases}.1"])
@pytest.mark.parametrize("column", ["sample", "number"])
def test_repeated_barcodes_are_told_apart_by_a_column_of_samples(tmp_path, spelling, column):
    path = table(tmp_path, spelling, column)
    save(path, path.read_text().replace("number", "orig.ident"))
    assert join_metadata(STUDY, path).column("obs", "fact").tolist() == list(range(60))


def test_repeated_barcodes_with_nothing_to_tell_them_apart_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"row \d+: .* stands for several cells.*column 'sample'"):
        join_metadata(STUDY, table(tmp_path, "{bases}-1"))


def test_one_samples_table_does_not_reach_the_same_barcode_in_another(tmp_path, caplog):
    facts = join_metadata(STUDY, table(tmp_path, "{bases}-1", rows=slice(20, 40))).column("obs", "fact")
    np.testing.assert_array_equal(facts, np.where(CELLS.number == 2, CELLS.fact, np.nan))
    assert "no row for 40 cells" in caplog.text


@pytest.mark.parametrize("spelling", ["{bases}-{number}", "{sample}_{bases}"])
def test_one_sample_finds_its_own_rows_in_a_table_of_all(tmp_path, spelling):
    assert join_metadata(SECOND, table(tmp_path, spelling)).column("obs", "fact").tolist() == list(
        range(20, 40)
    )


def test_another_samples_table_is_refused_though_a_barcode_matches(tmp_path):
    with pytest.raises(DataError, match="names only 1 of the 20 cells"):
        join_metadata(SECOND, table(tmp_path, "{bases}-1", rows=slice(20)))


@pytest.mark.parametrize(
    "text",
    [
        "cell,plate\nNA,007\n01,8\nb,\n",
        "\ufeffTitle;;\r\n\r\nplate;Barcode;\r\n007;NA;\r\n;;\r\n8;01;\r\n",
        '"plate"\n"NA" "007"\n"01" "8"\n',
        "plate\nNA\t007\n01\t8\n",
        '"","name","plate"\n"1","NA","007"\n"2","01","8"\n',
        "Our cells\nwell\tplate\nNA\t007\n01\t8\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    joined = join_metadata(dataset(["01", "b", "NA"]), save(tmp_path / "cells.txt", text))
    assert joined.keys("obs") == ["plate"]
    assert joined.column("obs", "plate").text().tolist() == ["8", "", "007"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,x\nb,y\nc,z\n", "Add a header"),
        ("cell,kind\na,x\nb,y\na,z\n", "row 4: 'a' stands for several"),
        ("cell\na\nb\n", "nothing else"),
        ("cell,kind\nx,y\n", "names none of the 3 cells"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        join_metadata(dataset("abc"), save(tmp_path / "cells.csv", text))


def test_text_among_numbers_is_pointed_out_unless_its_row_is_no_cell(tmp_path, caplog):
    path = save(tmp_path / "cells.csv", "cell,age\nunits,years\na,1\nb,2\nc,#DIV/0!\n")
    assert join_metadata(dataset("ab"), path).column("obs", "age").tolist() == [1, 2]
    assert not caplog.text
    join_metadata(dataset("abc"), path)
    assert "because row 5 holds '#DIV/0!'" in caplog.text


def test_runs_are_found_by_their_short_names(tmp_path):
    runs = dataset(["LFQ intensity A_1", "LFQ intensity B_1"], short_name=["A_1", "B_1"])
    joined = join_metadata(runs, save(tmp_path / "design.csv", "dose,run\n5,B_1\n0,A_1\n"))
    assert joined.column("obs", "dose").tolist() == [0, 5]


def test_a_column_that_would_be_replaced_is_kept(tmp_path):
    cells = dataset("ab", kind="xy", plate=[1, 2])
    joined = join_metadata(cells, save(tmp_path / "cells.csv", "cell,kind,plate\na,x,1\nb,z,\n"))
    assert {name: column.text().tolist() for name, column in joined.added.items()} == {
        "kind": ["x", "z"],
        "kind_original": ["x", "y"],
    }
