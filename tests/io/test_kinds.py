"""Features that are not genes, in every format."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wsvd_cli
from tests.io import files
from tests.io.files import CELLS, COUNTS, GENES, lines, mtx_text, save, table_text
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.text.table.annotations import Edge

NOT_GENES = {
    "summary rows": ["__no_feature", "X__ambiguous", "not_aligned", "N_multimapping", "unmapped"],
    "spike-ins": ["ERCC-00002", "ERCC.00171", "gERCC-00130", "ERCC_ERCC-00003", "SIRV101", "Spike4"],
    "control probes": [
        *("Blank-0", "BLANK_0006", "NegPrb3", "Negative10", "SystemControl196", "NegControlProbe_00042"),
        *("UnassignedCodeword_0005", "antisense_PROKR2", "NEG_A", "NegativeControl1"),
    ],
    "decoys": ["REV__P12345", "rev_sp|P12345|A_HUMAN", "DECOY_P12345"],
    "contaminants": ["CON__P00761;P1", "contam_sp|P00761|TRYP_PIG", "Cont_P00761", "cRAP-P02769"],
    "antibodies": [
        *("CD4|CD4|AHS0032|pAbO", "CD3_TotalSeqB", "ADT_CD8", "CD19_ADT", "CD45RA (Ab)"),
        *("adt_CD14", "CD27_PROT", "anti-CD56", "Hu.CD16"),
    ],
    "sample tags": ["HTO1", "Hashtag_2", "CMO301"],
}
LOOKALIKES = [
    *("ERCC1", "ERCC6L2", "Ercc8", "ERCC2-AS1", "NEGR1", "AREG", "REV1", "REV3L", "rev-1", "CRABP1", "CONT1"),
    *(
        "blanks",
        "BLNK",
        "CITED2",
        "ADTRP",
        "adt-1",
        "ADT1",
        "H2-Ab1",
        "ab",
        "HTR1A",
        "POSTN",
        "SIRT1",
        "N4BP1",
    ),
    *("TOTAL1", "TotA", "SUM1", "SUMO1", "GC", "MAX", "IDS", "VARS", "PCTP", "NUMB", "XK", "CHRM1", "AGER"),
    *(
        "X",
        "Y",
        "y",
        "z",
        "run",
        "age-1",
        "SET",
        "Id1",
        "EGFP",
        "tdTomato",
        "FOV1",
        "H2A.X",
        "Antxr1",
        "ARID1A",
    ),
]


def left_out(names, **columns):
    var = pd.DataFrame(columns, index=names)
    kept = MemoryDataset(anndata.AnnData(np.ones((2, len(names))), var=var)).expression_genes()
    return [] if kept is None else np.array(names)[~kept].tolist()


def as_table(folder, values, names):
    return save(folder / "a.tsv", table_text(values.T, names, CELLS, "\t"))


def as_mtx(folder, values, names):
    save(folder / "barcodes.tsv", lines(CELLS))
    save(folder / "features.tsv", lines(names))
    return save(folder / "matrix.mtx", mtx_text(values.T))


def as_h5ad(folder, values, names):
    return files.h5ad(folder, values, var=pd.DataFrame(index=names))


@pytest.mark.parametrize("write", [as_table, as_mtx, as_h5ad])
@pytest.mark.parametrize("kind", NOT_GENES)
def test_each_kind_stays_in_the_file_and_is_named(kind, write, tmp_path, opened):
    extra = NOT_GENES[kind]
    values = np.hstack([COUNTS[:, : len(extra)], COUNTS])
    with opened(write(tmp_path, values, extra + GENES)) as dataset:
        assert dataset.labels("var").tolist() == extra + GENES
        assert dataset.expression_genes().tolist() == [False] * len(extra) + [True] * len(GENES)
        assert dataset.left_out().startswith(f"Left out of the fit: {kind} ({len(extra)}: {extra[0]}, ")


def test_controls_change_neither_the_fit_nor_the_depth():
    controls = np.random.default_rng(0).poisson(np.linspace(5, 900, len(CELLS)), (2, len(CELLS))).T
    plain = files.adata(COUNTS.clip(max=50))
    spiked = files.adata(
        np.hstack([plain.X, controls]), var=pd.DataFrame(index=[*GENES, "ERCC-00002", "__no_feature"])
    )
    for adata in (plain, spiked):
        wsvd_cli.poisson_fit(adata, rank=2)
    assert_allclose(spiked.obsm["X_pca"], plain.obsm["X_pca"], atol=1e-3)
    assert_allclose(spiked.obs["wsvd_intercept"], plain.obs["wsvd_intercept"], atol=1e-3)


def edge_takes(name, others):
    return Edge([name, *others], lambda _: ["0", "1", "0", "2"] * 5, among_genes=True).annotations()


def test_genes_with_such_names_are_genes():
    assert left_out(LOOKALIKES) == []
    assert [name for name in LOOKALIKES if edge_takes(name, GENES)] == []


def test_no_gene_of_human_mouse_or_worm_is_mistaken(public_data, opened):
    for name in ("cite_pbmc_inhouse", "jaitin_sorted", "worm_neuron"):
        with opened(public_data / "counts" / f"{name}.h5ad", memory=0) as dataset:
            assert dataset.left_out() is None
            assert [gene for gene in dataset.labels("var").tolist() if edge_takes(gene, [])] == []


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (["GEX", "GEX", "ADT"], "c"),
        (["RNA", "ATAC", "ATAC"], "bc"),
        (["Gene Expression", "Custom", "Negative Control Probe"], "bc"),
        (["protein_coding", "lncRNA", "spike-in"], "c"),
        (["protein_coding", "lncRNA", "RNA"], ""),
        (["Antibody Capture", "Antibody Capture", "Multiplexing Capture"], "c"),
        (["Peaks"] * 3, ""),
    ],
)
def test_types(types, expected):
    assert left_out(list("abc"), feature_types=types) == list(expected)


def test_flags_and_a_peptides_protein():
    columns = {"Reverse": ["+", "", "", ""], "contaminant": [False, True, False, False]}
    assert left_out(list("abcd"), **columns, Protein=["P1", "P2", "contam_sp|P3|A", "P4"]) == list("abc")


def test_a_panel_of_tags_or_spike_ins_alone_is_fitted():
    assert left_out(["HTO1-ACGT", "HTO2-AAGT", "Isotype-CCGT", "unmapped"]) == ["unmapped"]
    assert left_out(["ERCC-00002", "ERCC-00003"]) == []


@pytest.mark.parametrize(
    ("heading", "probe", "real"),
    [("cell_ID", "ACTB", [False, True]), ("cell_id", "NegPrb1", [False, True]), ("cell_id", "Blank-1", None)],
)
def test_only_cosmx_has_a_cell_0_that_is_no_cell(heading, probe, real):
    obs = pd.DataFrame({"fov": [1, 1], heading: [0, 1]}, index=["a", "b"])
    found = MemoryDataset(
        anndata.AnnData(np.ones((2, 2)), obs, pd.DataFrame(index=["VIM", probe]))
    ).real_cells()
    assert real == (None if found is None else found.tolist())
