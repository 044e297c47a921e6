import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.io import files
from tests.io.files import CELLS, COUNTS, GENES, IDS, lines, mtx_text, save
from wsvd_cli.errors import DataError, UsageError

quick = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
labels = st.sampled_from(["NA", "nan", "001", "12", "Zoë", "a b", "x", "gene", "0"])
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


@settings(quick, max_examples=40)
@given(
    data=st.data(),
    cells=st.lists(labels, min_size=1, max_size=3),
    genes=st.lists(labels, min_size=5, max_size=9),
    transposed=st.booleans(),
    memory=st.sampled_from([0, 2**30]),
)
def test_folders_round_trip(data, cells, genes, transposed, memory, tmp_path, read, tiny_pieces):
    places = st.integers(0, len(cells) - 1), st.integers(0, len(genes) - 1)
    entries = data.draw(st.lists(st.tuples(*places, st.integers(0, 4000).map(lambda n: n / 4)), max_size=150))
    expected, order = np.zeros((len(cells), len(genes))), slice(None, None, -1 if transposed else 1)
    text = BANNER + "{} {} {}\n".format(*expected.shape[order], len(entries))
    for cell, gene, value in entries:
        expected[cell, gene] += value
        text += "{} {} {}\n".format(*(cell + 1, gene + 1)[order], value)
    save(tmp_path / "a_matrix.mtx.gz", text)
    save(tmp_path / "a_barcodes.tsv", lines(cells))
    save(tmp_path / "a_genes.tsv.gz", lines(genes))
    found = read(tmp_path, memory=memory)
    assert_array_equal(found.values, expected)
    assert (found.cells, found.genes) == (cells, genes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("24 45 1\n1 1 1\n", "not a %%MatrixMarket line"),
        (BANNER.replace("general", "symmetric") + "24 45 1\n1 1 1\n", "symmetric"),
        (BANNER, "line 2: '' is not the size"),
        (BANNER + "24 -45 1\n", "not the size"),
        (BANNER + "24 99999999999999 1\n1 1 1\n", "limit of 500,000,000"),
        (
            BANNER + "24 45 99999999999999\n1 1 1\n",
            "promises 99,999,999,999,999 entries on line 2 and holds 1",
        ),
        (BANNER + "24 45 1\n1 1 1\n2 2 2\n", "holds more"),
        (BANNER + "24 45 2\n1 1 1\n\n25 1 1\n", "line 5: '25 1 1' has a row that is not one of 1 to 24"),
        (BANNER + "24 45 1\n1 0 1\n", "has a column that is not one of 1 to 45"),
        (BANNER + "24 45 1\n1 4294967297 1\n", "has a column"),
        (BANNER + "24 45 1\n1.5 1 1\n", "has a row"),
        (BANNER + "24 45 2\n1 1 1\n2 2", "line 4: '2 2' is not a row, a column and a value"),
        (BANNER + "24 45 1\n1 1 2,5\n", "'1 1 2,5' is not"),
        (BANNER + "24 44 1\n1 1 1\n", "24 rows and 44 columns, but .* names 45 cells and .* names 24 genes"),
    ],
)
def test_a_bad_matrix_is_refused(text, cause, tmp_path, read):
    save(files.cell_ranger_3(tmp_path) / "matrix.mtx.gz", text)
    with pytest.raises(DataError, match=cause):
        read(tmp_path)


def test_line_numbers_hold_across_chunks(tmp_path, read, tiny_pieces):
    text = mtx_text(COUNTS.T).splitlines()
    text[499] = "1 1 x"
    save(files.cell_ranger_3(tmp_path) / "matrix.mtx.gz", "\n".join(text))
    with pytest.raises(DataError, match="line 500: '1 1 x'"):
        read(tmp_path, threads=2, memory=0)


def test_several_samples_and_genomes_need_a_choice(tmp_path, read):
    with pytest.raises(
        DataError, match=r"GSM12_tumour_matrix.mtx.gz, GSM1_tumour_matrix.mtx.gz. Give the path"
    ):
        read(files.geo(tmp_path / "geo").parent)
    folder = files.cell_ranger_2(files.cell_ranger_2(tmp_path / "two"), "mm10")
    with pytest.raises(DataError, match="--genome"):
        read(folder)
    assert read(folder, genome="mm10").cells == CELLS


def test_free_form_label_files_are_named_by_flags(tmp_path, read, caplog):
    matrix = save(tmp_path / "umi.MTX", mtx_text(COUNTS.T))
    cells, genes = save(tmp_path / "who.txt", lines(CELLS)), save(tmp_path / "what.txt", lines(GENES))
    with pytest.raises(DataError, match="--cell-labels"):
        read(matrix)
    assert read(matrix, cell_labels=cells, gene_labels=genes)[1:] == (CELLS, GENES)
    assert read(matrix, gene_labels=genes, cells_in="columns").cells[:2] == ["0", "1"]
    assert "cells are numbered" in caplog.text
    with pytest.raises(DataError, match="Check --cells-in rows"):
        read(matrix, cell_labels=cells, gene_labels=genes, cells_in="rows")


def test_an_absurd_shape_with_no_labels_is_refused(tmp_path, read):
    with pytest.raises(DataError, match="claims 400,000,000 cells for 1 entries"):
        read(save(tmp_path / "a.mtx", BANNER + "400000000 5 1\n1 1 1\n"), cells_in="rows")


@pytest.mark.parametrize(
    ("names", "cells_in"),
    [
        (("matrix.mtx", "barcodes.tsv", "genes.tsv"), "columns"),
        (("out.mtx", "out.barcodes.txt", "out.genes.txt"), "rows"),
        (("DGE.mtx", "cell_metadata.csv", "all_genes.csv"), "rows"),
        (("GSM1_matrix.mtx", "GSM1_barcodes.tsv", "GSM1_genes.tsv"), None),
    ],
)
def test_a_square_matrix_goes_by_its_layout_or_asks(names, cells_in, tmp_path, read):
    for name, text in zip(names, (mtx_text(COUNTS[:24]), lines(CELLS[:24]), lines(GENES)), strict=True):
        save(tmp_path / name, text)
    if cells_in is None:
        with pytest.raises(DataError, match="--cells-in"):
            read(tmp_path)
    else:
        assert_array_equal(read(tmp_path).values, COUNTS[:24] if cells_in == "rows" else COUNTS[:24].T)


def test_fractional_multimapper_counts_are_kept(tmp_path, read):
    found = read(files.starsolo(tmp_path) / "UniqueAndMult-EM.mtx")
    assert_array_equal(found.values[5:], COUNTS[5:] + 0.25)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_feature_types_and_aliases(separator, tmp_path, opened):
    types = ["Gene Expression"] * 22 + ["Antibody Capture", "Peaks"]
    text = lines(
        IDS, ["Same", "Same", *GENES[2:]], types, ["chr1"] * 24, range(24), range(24), separator=separator
    )
    save(files.cell_ranger_3(tmp_path) / "features.tsv.gz", text)
    with opened(tmp_path) as dataset:
        assert dataset.expression_genes().tolist() == [True] * 22 + [False] * 2
        assert [names.tolist() for names in dataset.gene_aliases()] == [["Same", "Same", *GENES[2:]], IDS]
        assert dataset.keys("var") == ["gene_ids", "feature_types", "chromosome", "start", "end"]


def test_parse_metadata_is_kept(tmp_path, opened):
    with opened(files.parse(tmp_path)) as dataset:
        sample = dataset.column("obs", "sample")
        assert (sample.codes[:3].tolist(), sample.levels.tolist()) == ([1, 0, -1], ["NA", "a"])
        assert dataset.column("obs", "tscp_count").tolist() == list(range(45))
        assert dataset.column("obs", "well").text()[:3].tolist() == ["01", "02", "10"]
        assert dataset.gene_aliases()[1].tolist() == IDS


def test_usa_mode_keeps_its_parts_as_layers(tmp_path, read):
    assert_array_equal(read(files.alevin_fry(tmp_path, usa_mode=True), "unspliced").values, COUNTS // 3 * 2)


SAMPLES = [
    ("CD45-", "CD45+", "CD45"),
    ("plate_2_1", "plate_1_2", "plate_1", "plate_2"),
    ("CD4+CD8-", "CD4-CD8+"),
    ("KO_vs_WT", "WT_vs_KO", "WT"),
    ("t_-1", "t_1", "t_1_1"),
    ("d1.5", "d1_5", "d1-5"),
    ("ALL", "AML", "GSE1", "GSE2"),
]


@pytest.mark.parametrize("form", ["{sample}_{role}", "GSM7-{sample}-{role}", "{role}.{sample}"])
@pytest.mark.parametrize("samples", SAMPLES)
def test_each_sample_has_its_own_labels_or_none(samples, form, tmp_path, read):
    def path(sample, role, ending):
        return tmp_path / (form.format(sample=sample, role=role) + ending)

    for sample in samples:
        save(path(sample, "matrix", ".mtx"), mtx_text(np.ones((2, 1))))
        save(path(sample, "barcodes", ".tsv"), lines([sample]))
        save(path(sample, "features", ".tsv"), lines([sample, "b"]))
    for sample in samples:
        assert read(path(sample, "matrix", ".mtx"))[1:] == ([sample], [sample, "b"])
    for sample in samples:
        path(sample, "barcodes", ".tsv").unlink()
        with pytest.raises(DataError, match="no file of cell names"):
            read(path(sample, "matrix", ".mtx"))


def test_two_genomes_in_a_folder_behave_as_in_h5(tmp_path, read, caplog):
    genomes = ["GRCh38"] * 14 + ["mm10"] * 8 + ["", ""]
    starts = [genome and f"{genome:_<7}" for genome in genomes]
    ids, symbols = (
        [start + name for start, name in zip(starts, names, strict=True)] for names in (IDS, GENES)
    )
    types = ["Gene Expression"] * 22 + ["Antibody Capture"] * 2
    save(files.cell_ranger_3(tmp_path / "mtx") / "features.tsv.gz", lines(ids, symbols, types))
    for path in (files.cell_ranger_h5(tmp_path, genomes), tmp_path / "mtx", tmp_path / "mtx/matrix.mtx.gz"):
        caplog.clear()
        assert_array_equal(read(path).values, COUNTS)
        assert "genes of GRCh38, mm10 in one matrix" in caplog.text
        assert_array_equal(read(path, genome="mm10").values, COUNTS[:, 14:])
        with pytest.raises(UsageError, match=r"no genome 'hg19'. It holds: GRCh38, mm10"):
            read(path, genome="hg19")


def test_ids_with_underscores_are_not_genomes(tmp_path, opened):
    ids = [f"LOC_Os{number % 2}_{number}" for number in range(24)]
    save(files.cell_ranger_3(tmp_path) / "features.tsv.gz", lines(ids, [*ids[:20], *GENES[20:]]))
    with opened(tmp_path) as dataset:
        assert dataset.keys("var") == ["gene_ids"]


@pytest.mark.parametrize("top", ["", "# id=run\n# reference=GRCh38\n", "chrom\tstart\tend\n"])
def test_peaks(top, tmp_path, read):
    (files.cell_ranger_3(tmp_path) / "features.tsv.gz").unlink()
    save(tmp_path / "peaks.bed", top + lines(["chr1"] * 24, range(0, 2400, 100), range(50, 2400, 100)))
    assert read(tmp_path).genes[:2] == ["chr1:0-50", "chr1:100-150"]


def test_a_matrix_in_order_of_cells_is_streamed_from_its_runs(tmp_path, opened, scratch, tiny_pieces):
    counts = COUNTS * (np.arange(len(CELLS)) % 11 > 1)[:, None]  # some cells are empty, the last too
    cells, genes = np.nonzero(counts[:, ::-1])
    entries = lines(24 - genes, cells + 1, counts[cells, 23 - genes].astype(int), separator=" ")
    save(files.cell_ranger_3(tmp_path) / "matrix.mtx.gz", f"{BANNER}24 45 {len(cells)}\n{entries}")
    with opened(tmp_path, memory=0, threads=2) as dataset:
        source = pickle.loads(pickle.dumps(dataset.matrix()))
        assert not list(scratch.rglob("*.h5"))
        assert source.stored == len(cells)
        for start, stop in [(0, 45), (0, 2), (7, 30), (44, 45)]:
            assert source.read(start, stop).has_canonical_format
            assert_array_equal(source.read(start, stop).toarray(), counts[start:stop])
