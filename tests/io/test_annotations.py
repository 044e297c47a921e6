"""Tables that hold more than measurements."""

import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.io.files import CELLS, COUNTS, GENES, IDS, dense, save, table_text
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.io.dataset import Categories

SYMBOLS = ["ACTB", "GAPDH", *GENES[2:]]
WELLS = [f"P{cell // 24}_{'AB'[cell % 2]}{cell % 24 // 2 + 1:02}" for cell in range(len(CELLS))]
ABOUT_CELLS = {
    "x": np.arange(45) * 3 % 7,
    "y": np.arange(45) / 2,
    "stress": np.arange(45) % 5,
    "kind of cell": ["T cell", "B, naive", 'say "x"'] * 15,
    "cluster": np.arange(45) % 3,
    "area": np.arange(45) + 100,
}
ABOUT_GENES = {
    "chromosome": ["1", "2", "X"] * 8,
    "mappability": np.arange(24) / 32,
    "note": ["", "a;b", "c d"] * 8,
    "Length": np.arange(24) + 900,
}
STYLES = {
    "commas": {},
    "tabs": {"sep": "\t"},
    "write.csv": {"quoting": csv.QUOTE_NONNUMERIC},
    "write.csv2": {"sep": ";", "decimal": ",", "quoting": csv.QUOTE_NONNUMERIC},
    "write.table": {"sep": " ", "quoting": csv.QUOTE_NONNUMERIC, "index_label": False},
    "trailing separators": {},
}


def values_of(dataset, axis):
    columns = {key: dataset.column(axis, key) for key in dataset.keys(axis)}
    return {
        key: (held.text() if isinstance(held, Categories) else held).tolist() for key, held in columns.items()
    }


def counts(cells=CELLS, genes=SYMBOLS):
    return pd.DataFrame(COUNTS.astype(int), cells, genes)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("axis", ["obs", "var"])
def test_annotations_go_to_obs_or_var(axis, first, transposed, style, tmp_path, opened, tiny_pieces):
    about, table = (ABOUT_CELLS, counts()) if axis == "obs" else (ABOUT_GENES, counts().T)
    extra = pd.DataFrame(about, table.index)
    table = pd.concat([extra, table] if first else [table, extra.iloc[:, ::-1]], axis=1)
    (table.astype(object).T if transposed else table).to_csv(tmp_path / "a.csv", **STYLES[style])
    if style == "trailing separators":
        save(tmp_path / "a.csv", (tmp_path / "a.csv").read_text().replace("\n", ",,\r\n"))
    with opened(tmp_path / "a.csv", threads=2) as dataset:
        assert_array_equal(dense(dataset.matrix()), COUNTS)
        assert (dataset.labels("obs").tolist(), dataset.labels("var").tolist()) == (CELLS, SYMBOLS)
        assert values_of(dataset, axis) == {key: list(values) for key, values in about.items()}
        assert f"annotations ({len(about)}: " in dataset.left_out()


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    ("axis", "headings"),
    [
        ("obs", ["Animal_ID", "Bregma", "Centroid_X"]),
        ("obs", ["n_genes", "S_score", "Sample_Tag"]),
        ("obs", ["Mean.DAPI", "Max.PanCK"]),
        ("obs", ["PC1", "PC2"]),
        ("var", ["exonic_length", "mean_expr"]),
    ],
)
def test_numbers_under_a_phrase_are_annotations(axis, headings, first, tmp_path, opened):
    table = counts() if axis == "obs" else counts().T
    extra = pd.DataFrame(700, table.index, headings)
    pd.concat([extra, table] if first else [table, extra], axis=1).to_csv(tmp_path / "a.csv")
    with opened(tmp_path / "a.csv") as dataset:
        assert_array_equal(dense(dataset.matrix()), COUNTS)
        assert dataset.keys(axis) == headings


@pytest.mark.parametrize("control", ["N_unmapped", "ERCC-00002"])
@pytest.mark.parametrize("transposed", [False, True])
def test_controls_show_which_axis_has_the_genes(control, transposed, tmp_path, read):
    names = [control, *(f"g{number}" for number in range(1, len(GENES)))]
    table = counts([f"s{number}" for number in range(len(CELLS))], names)
    (table.T if transposed else table).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv").genes == names


def test_more_annotations_than_genes(tmp_path, read):
    about = pd.DataFrame({f"note {number}": "some text" for number in range(90)}, CELLS)
    about.join(counts()).to_csv(tmp_path / "a.csv")
    assert_array_equal(read(tmp_path / "a.csv").values, COUNTS)


def test_totals_are_annotations(tmp_path, opened):
    table = counts().assign(Total=COUNTS.sum(1))
    table.loc["Sum"] = table.sum()
    table.to_csv(tmp_path / "a.csv")
    with opened(tmp_path / "a.csv") as dataset:
        assert_array_equal(dense(dataset.matrix()), COUNTS)
        assert_array_equal(dataset.column("obs", "Total"), COUNTS.sum(1))
        assert_array_equal(dataset.column("var", "Sum"), COUNTS.sum(0))


def test_annotations_above_the_header(tmp_path, opened):
    above = f"batch,{','.join('123' * 15)}\ntissue,{','.join(['gut', 'skin', 'gut'] * 15)}\n"
    with opened(save(tmp_path / "a.csv", above + table_text(COUNTS.T, SYMBOLS, CELLS))) as dataset:
        assert (dataset.labels("obs").tolist(), dataset.shape) == (CELLS, COUNTS.shape)
        assert values_of(dataset, "obs") == {"batch": [1, 2, 3] * 15, "tissue": ["gut", "skin", "gut"] * 15}


@pytest.mark.parametrize("style", ["write.csv", "write.table"])
def test_names_after_row_numbers(style, tmp_path, read):
    table = counts().T.reset_index(names="gene")
    table.set_axis(table.index + 1).to_csv(tmp_path / "a.csv", **STYLES[style])
    found = read(tmp_path / "a.csv")
    assert_array_equal(found.values, COUNTS)
    assert found[1:] == (CELLS, SYMBOLS)


def test_cosmx_cells_are_named_within_their_fields(tmp_path, opened):
    places = pd.DataFrame({"fov": np.arange(45) // 15 + 1, "cell_ID": np.arange(45) % 15}, CELLS)
    places.join(counts()).to_csv(tmp_path / "a.csv", index=False)
    with opened(tmp_path / "a.csv") as dataset:
        assert_array_equal(dense(dataset.matrix()), COUNTS)
        assert dataset.labels("obs")[~dataset.real_cells()].tolist() == ["0_1", "0_2", "0_3"]
        assert dataset.keys("obs") == ["fov", "cell_ID"]


def test_a_word_between_annotations_and_genes_is_one_unless_it_is_a_marker(tmp_path, read):
    counts().assign(tdtomato=1, roundness=2, cluster=3).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv").genes == [*SYMBOLS, "tdtomato"]


def test_x_and_y_in_capitals_go_by_their_values(tmp_path, read):
    counts(genes=[*SYMBOLS[:-2], "X", "Y"]).to_csv(tmp_path / "genes.csv")
    assert read(tmp_path / "genes.csv").genes[-2:] == ["X", "Y"]
    counts().assign(X=np.arange(45) * 17, Y=np.arange(45) * 5).to_csv(tmp_path / "places.csv")
    assert read(tmp_path / "places.csv").genes == SYMBOLS


@pytest.mark.parametrize(
    ("columns", "cells_in"),
    [
        (["area", "perimeter", "height"], "rows"),
        (["GC", "FO", "MZ"], "columns"),
        (list("UVWXYZ") * 2, "rows"),
        ([f"{how} {what * 3}" for how in ("mean", "worst", "error") for what in "abcdefghij"], "rows"),
        (["total_protein", *(f"{letter}alanine" for letter in "abcdefghijklmno" * 2)], "rows"),
        ([f"PC{number}" for number in range(1, 51)], "rows"),
    ],
)
def test_measurements_that_are_named_like_annotations(columns, cells_in, tmp_path, read):
    values = np.random.default_rng(0).normal(size=(24, len(columns)))
    path = save(tmp_path / "a.csv", table_text(values, GENES, columns))
    assert read(path, cells_in=cells_in).values.size == values.size


def with_column(table, at, name, values):
    table.insert(at, name, values)
    return table


@pytest.mark.parametrize(
    ("table", "cause", "pattern"),
    [
        (with_column(counts(WELLS, IDS).T, 0, "mappability", 1), "'mappability' is not named like", "P*"),
        (counts(genes=IDS).assign(stress_level=3), "'stress_level' is not named like", "^ENSG"),
        (with_column(counts(), 9, "cluster", 1), "'cluster' stands among them", "*"),
        (with_column(counts(), 9, "remark", "fine"), "line 2, column 'remark': 'fine'", "*"),
        (counts().T.add_suffix("_count").join(counts().T.add_suffix("_TPM") / 3), "count and tpm", "_count"),
    ],
)
def test_where_the_measurements_are_in_doubt_it_asks(table, cause, pattern, tmp_path, read):
    table.to_csv(tmp_path / "a.csv")
    with pytest.raises(DataError, match=f"{cause}.*--columns"):
        read(tmp_path / "a.csv")
    assert_array_equal(read(tmp_path / "a.csv", columns=pattern).values, COUNTS)


def test_a_pattern_that_finds_nothing(tmp_path, read):
    counts().to_csv(tmp_path / "a.csv")
    with pytest.raises(UsageError, match=r"matches no column .* Sym23"):
        read(tmp_path / "a.csv", columns="LFQ (*")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "gene,cell,count\nACTB,c1,3\nGAPDH,c1,4\n",
            "'c1' is not a number, and the table reads like metadata",
        ),
        ("barcode,type,S_score\nc1,T,0.1\nc2,B,0.2\n", "reads like metadata"),
        ("barcode,batch,nCount_RNA\nc1,1,30\nc2,2,40\n", "no column of measurements"),
        ('gene,a,b\nx,"1,200,300",2\ny,"4,500,000",4\n', "'1,200,300' is not a number"),
        ("gene,a,b\nx,1,#REF!\ny,3,#REF!\n", "'#REF!' is not a number"),
        ("gene,a,b\nx,1,2\ngene,a,b\ny,3,4\n", "line 3, column 'a'"),
    ],
)
def test_what_is_no_annotation_is_refused(text, cause, tmp_path, read):
    with pytest.raises(DataError, match=cause):
        read(save(tmp_path / "a.csv", text))
