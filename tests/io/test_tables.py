import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from tests.io import files
from tests.io.files import CELLS, COUNTS, GENES, IDS, save, table_text
from wsvd_cli.errors import DataError
from wsvd_cli.io.write import output
from wsvd_cli.io.write.export import write_csv

quick = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
AWKWARD = ["NA", "nan", "001", "1e5", "a,b", "a;b", "Zoë", 'say "x"', "a b", "a\nb", "TRUE", "#7", "-1"]
labels = st.sampled_from(AWKWARD) | st.text("abé1.-", min_size=1, max_size=4)
numbers = st.floats(allow_subnormal=False) | st.integers(0, 50).map(float)


@quick
@given(
    data=st.data(),
    shape=st.tuples(st.integers(1, 6), st.integers(2, 6)),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    cells_in=st.sampled_from(["rows", "columns"]),
    memory=st.sampled_from([0, 2**30]),
)
def test_tables_round_trip(data, shape, separator, quoting, ending, cells_in, memory, tmp_path, read):
    values = data.draw(arrays(np.float64, shape, elements=numbers))
    rows, columns = (data.draw(st.lists(labels, min_size=length, max_size=length)) for length in shape)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerows(
        [["", *columns], *([name, *row] for name, row in zip(rows, values.tolist(), strict=True))]
    )
    found = read(save(tmp_path / "table.csv", text.getvalue()), cells_in=cells_in, memory=memory)
    expected = (values, rows, columns) if cells_in == "rows" else (values.T, columns, rows)
    assert_array_equal(found.values, expected[0])
    assert found[1:] == expected[1:]


PLAIN = [f"s{number}" for number in range(45)]
SYMBOLS = ["MT-CO1", "Rpl13a", "ACTB", *GENES[3:]]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("cells", "genes"), [(CELLS, GENES), (PLAIN, IDS), (PLAIN, SYMBOLS)])
def test_labels_give_the_orientation(cells, genes, transposed, tmp_path, read):
    text = table_text(COUNTS.T, genes, cells) if transposed else table_text(COUNTS, cells, genes)
    assert read(save(tmp_path / "a.csv", text)).cells == cells


@pytest.mark.parametrize(("corner", "cells"), [("Cell_Index", PLAIN), ("barcode", PLAIN), ("Gene ID", GENES)])
def test_the_corner_gives_the_orientation(corner, cells, tmp_path, read):
    assert read(save(tmp_path / "a.csv", table_text(COUNTS, PLAIN, GENES, corner=corner))).cells == cells


def test_with_no_evidence_counts_and_abundances_are_refused(tmp_path, read, caplog):
    path = save(tmp_path / "a.csv", table_text(COUNTS, PLAIN, GENES))
    with pytest.raises(DataError, match="--cells-in"):
        read(path)
    assert read(path, cells_in="columns").cells == GENES
    assert read(save(path, table_text(COUNTS - 0.5, PLAIN, GENES))).cells == PLAIN
    assert "Taking the rows; --cells-in" in caplog.text
    with pytest.raises(DataError, match="--cells-in"):
        read(save(path, table_text(COUNTS + 20.5, PLAIN, GENES)))


@pytest.mark.parametrize("protein", ["sp|P{:05}|A_HUMAN", "A0A024R1R{}", "Q9Y2{:02}-2;P12345", "SAVEDEGL{}K"])
def test_proteins_and_peptides_are_features(protein, tmp_path, read):
    names = [protein.format("" if "SAVE" in protein else number % 10) for number in range(45)]
    assert read(save(tmp_path / "a.csv", table_text(COUNTS - 0.5, names, GENES))).genes == names


def test_compressed_text_that_is_cut_short(tmp_path, read):
    path = save(tmp_path / "a.csv.zst", table_text(COUNTS, CELLS, GENES))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match="cut short"):
        read(path)


def test_a_flag_against_the_evidence_wins_with_a_warning(tmp_path, read, caplog):
    assert read(save(tmp_path / "a.csv", table_text(COUNTS, CELLS, GENES)), cells_in="columns").cells == GENES
    assert "suggest cells in rows" in caplog.text


@pytest.mark.parametrize(
    ("text", "values", "rows", "columns"),
    [
        ("gene,10,7\n001,1,2\n2,3,4\n", [[1, 2], [3, 4]], ["001", "2"], ["10", "7"]),
        ("10 7\n1 1 2\n2 3 4\n", [[1, 2], [3, 4]], ["1", "2"], ["10", "7"]),
        ("V1,V2\n1.5,2\n3,4\n", [[1.5, 2], [3, 4]], ["0", "1"], ["V1", "V2"]),
        ("a,b,c\nx,1,2,\ny,3,4,\n", [[1, 2], [3, 4]], ["x", "y"], ["b", "c"]),
        (";a;b\nx;1,234;2\ny;0,5;NA\n", [[1.234, 2], [0.5, np.nan]], ["x", "y"], ["a", "b"]),
        ('"a" "b"\n"x 1" 1,5 2\n"y" 3 4,25\n', [[1.5, 2], [3, 4.25]], ["x 1", "y"], ["a", "b"]),
        (',a,b\n5" disc,1,2\n# note\n#3,,\n', [[1, 2], [np.nan] * 2], ['5" disc', "#3"], ["a", "b"]),
        (",a,b\nP1;P2;3,1,2\nP4;5,3,4\n", [[1, 2], [3, 4]], ["P1;P2;3", "P4;5"], ["a", "b"]),
        ("Counts, 2024\ngene,1,2\nx,1,2\ny,3,4\n", [[1, 2], [3, 4]], ["x", "y"], ["1", "2"]),
        ("Counts of run one\nid a b\nx 1 2\ny 3 4\n", [[1, 2], [3, 4]], ["x", "y"], ["a", "b"]),
        ("a,b,\n1,2,x\n3,4,y\n", [[1, 2], [3, 4]], ["x", "y"], ["a", "b"]),
        ("a,b,cell\n1,2,70\n1,4,90\n", [[1, 2], [1, 4]], ["70", "90"], ["a", "b"]),
        ("\ta\tb\nx\t1.200\t0\n", [[1.2, 0]], ["x"], ["a", "b"]),
        ("id,a\nx,16777217\ny,Inf\n", [[16777217], [np.inf]], ["x", "y"], ["a"]),
    ],
)
def test_layouts_that_are_easily_misread(text, values, rows, columns, tmp_path, read):
    found = read(save(tmp_path / "a.csv", text), cells_in="rows")
    assert_array_equal(found.values, values)
    assert (found.cells, found.genes) == (rows, columns)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        (",a,b\n", "no rows"),
        ("a\nb\nc\n", "not a table: line 3 is 'c'"),
        (",a,b\nx,1,2\n\ny,3,high\n", "line 4, column 'b': 'high' is not a number"),
        (",a,b\nx,1,2\ny,3\n", "line 3: the header on line 1 calls for 3 fields, and 'y,3' has 2"),
        (",a,b\nx,1,2\ny,3,4,5\nz,6,7\n", "line 3: .* has 4"),
        ("a,b\nx,1,2\ny,3,4\nz,5", "line 4: .* has 2"),
        ("gene,a\nx,1,2\ny,3,4\n", "line 2: .* has 3"),
        (',a,b\nx,"1,200",2\n', "'1,200' is not a number. .* thousands"),
        ("\ta\tb\nx\t1,200\t2\n", "line 2: the comma in '1,200' could mark decimals or thousands"),
        (";a;b\nx;1.200;2\n", "line 2: the point in '1.200' could mark decimals or thousands"),
        ("\ta\tb\nx\t17\t2\ny\t1.200\t3\n", "line 3: the point in '1.200' could mark"),
        (";a;b\nx;1,5;2\ny;1.200;3\n", "both commas and points"),
        ("x,5,3\ny,1,2\n", "line 1: 'x,5,3' looks like values, not a header"),
        ("0,1,2\n4,0,0\n", "looks like values"),
        ("a,b\n17,1\n42,2\n", "could hold names or values"),
        (',a,b\n"x,1,2\ny,3,4\n', "line 2: a quotation mark is never closed"),
        (",a,b\nx,1,2\n\0\0\0", "line 3 holds binary data"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(text, cause, tmp_path, read):
    with pytest.raises(DataError, match=cause):
        read(save(tmp_path / "a.csv", text), cells_in="rows")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(encoding, tmp_path, read):
    (tmp_path / "a.csv").write_text(",a,b\nZoë,1,2\n", encoding)
    with pytest.raises(DataError, match="not UTF-8"):
        read(tmp_path / "a.csv")


def test_feature_counts_columns_are_kept_as_gene_metadata(tmp_path, opened):
    with opened(files.feature_counts(tmp_path)) as dataset:
        assert dataset.keys("var") == ["Chr", "Start", "End", "Strand", "Length"]
        assert dataset.column("var", "Length").tolist() == [61] * len(GENES)


@pytest.mark.parametrize("name", ["out.csv", "out.TSV.gz"])
@pytest.mark.parametrize("cells_in", ["rows", "columns"])
def test_a_table_is_written_as_it_was_read(cells_in, name, tmp_path, opened, read, monkeypatch):
    monkeypatch.setattr(output, "BAND_ENTRIES", 30)
    values = np.random.default_rng(0).normal(size=(len(AWKWARD), 5))
    values[2, 3] = np.nan
    write_csv(tmp_path / "in.csv", ["id", *AWKWARD[:5]], AWKWARD, values)
    with opened(tmp_path / "in.csv", cells_in=cells_in) as dataset:
        output.write_table(dataset, np.array_split(files.dense(dataset.matrix()), 3), tmp_path / name)
    found = read(tmp_path / name)
    assert_array_equal(found.values, values)
    assert (found.cells, found.genes) == (AWKWARD, AWKWARD[:5])


def test_some_genes_of_a_table(tmp_path, opened, read):
    with opened(files.cell_ranger_3(tmp_path)) as dataset:
        output.write_table(dataset, [COUNTS[:, [5, 2]]], tmp_path / "out.csv", np.array([5, 2]))
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("Sym5,")
    assert_array_equal(read(tmp_path / "out.csv").values, COUNTS[:, [5, 2]])


def test_labels_are_not_formulas_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "a.csv", ["", "=A1"], ["+x", "@y", " =1", "-2", "a;=1"], -np.ones((5, 1)))
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows[0] == ["", "'=A1"]
    assert rows[1:] == [[name, "-1.0"] for name in ("'+x", "'@y", "' =1", "-2", "a;=1")]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz"])
def test_written_numbers_read_back_exactly_at_any_magnitude(tmp_path, dtype, name):
    values = np.frombuffer(np.random.default_rng(0).bytes(8000), dtype).reshape(10, -1).T.copy(order="F")
    values[0, :5] = np.nan, np.inf, -np.inf, 0, 0.1
    write_csv(tmp_path / name, ["id", *"abcdefghij"], range(len(values)), values)
    separator = "\t" if "tsv" in name else ","
    found = pd.read_csv(tmp_path / name, sep=separator, index_col=0, dtype=str, keep_default_na=False)
    assert found.iloc[0, :5].tolist() == ["", "inf", "-inf", "0.0", "0.1"]
    np.testing.assert_array_equal(found.replace("", "nan").to_numpy(float).astype(dtype), values)
