"""Protein tables as search engines write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.io.files import dense, save, table_text
from wsvd_cli.errors import DataError

RUNS = ["ctrl_1", "ctrl_2", "drug 1", "drug 2"]
PROTEINS = [f"Q8W{number:03}" for number in range(12)]
_rng = np.random.default_rng(0)
GAPS = _rng.random((len(RUNS), len(PROTEINS))) < 0.2
GAPS[0] = False
WITH_NAN = np.where(GAPS, np.nan, _rng.lognormal(15, 2, GAPS.shape).round() + 0.5)
WITH_ZEROS = np.nan_to_num(WITH_NAN).round()


def each_run(heading, values):
    return {
        heading.format(run=run, n=n + 1): np.broadcast_to(values, GAPS.shape)[n] for n, run in enumerate(RUNS)
    }


def marked(at):
    return ["+" if row == at else "" for row in range(len(PROTEINS))]


def prefixed(prefix, names=PROTEINS):
    return [prefix + names[0], *names[1:]]


def maxquant(*quantities):
    columns = {
        "Protein IDs": [f"{protein};{protein}-2" for protein in PROTEINS],
        "Peptide counts (all)": "3;1",
        "Gene names": "",
        "Fasta headers": "sp|Q8W000|A_HUMAN 5'-nucleotidase, cytosolic;",
        **each_run("Peptides {run}", 3),
        "Mol. weight [kDa]": 46.897,
        **each_run("Identification type {run}", "By MS/MS"),
        "Intensity": 9e9,
        **{heading: values for quantity in quantities for heading, values in quantity.items()},
        "MS/MS count": 4,
        "Only identified by site": marked(1),
        "Reverse": marked(2),
        "Potential contaminant": marked(0),
        "id": range(len(PROTEINS)),
        "Evidence IDs": ";".join(map(str, range(60))),
        "Oxidation (M) site positions": "",
    }
    return pd.DataFrame(columns)


def label_free():
    ibaq = {"iBAQ peptides": 7, "iBAQ": 5e3, **each_run("iBAQ {run}", WITH_ZEROS // 7)}
    return maxquant(each_run("Intensity {run}", 5), ibaq, each_run("LFQ intensity {run}", WITH_ZEROS))


def tmt():
    return maxquant(
        each_run("Reporter intensity corrected {n}", 9),
        each_run("Reporter intensity corrected {n} plex", WITH_ZEROS),
        each_run("Reporter intensity {n} plex", 5),
        each_run("Reporter intensity count {n} plex", 1),
        {"Intensity plex": 3},
    )


def fragpipe(*quantities):
    columns = {
        "Protein": prefixed("contam_", [f"sp|{protein}|A_HUMAN" for protein in PROTEINS]),
        "Protein ID": PROTEINS,
        "Protein Length": 300,
        "Protein Existence": "1:Experimental evidence at protein level",
        "Combined Spectral Count": 9,
        **each_run("{run} Spectral Count", 2),
        **each_run("{run} Unique Spectral Count", 1),
        **{heading: values for quantity in quantities for heading, values in quantity.items()},
        "Indistinguishable Proteins": "",
    }
    return pd.DataFrame(columns)


def tmt_integrator():
    about = {
        "Index": prefixed("rev_"),
        "NumberPSM": 4,
        "Gene": "A",
        "MaxPepProb": 1.0,
        "ReferenceIntensity": 20.5,
    }
    return pd.DataFrame(about | each_run("{run}", WITH_NAN))


def dia_nn():
    about = {"Protein.Group": prefixed("cRAP-"), "Protein.Names": "A_HUMAN", "Genes": ""}
    about |= {"First.Protein.Description": "Kinase, type 1", "N.Sequences": 3, "N.Proteotypic.Sequences": 2}
    return pd.DataFrame(about | each_run("D:\\raw files\\{run}.d", WITH_NAN))


def spectronaut():
    columns = {"PG.MolecularWeight": 5e4, "PG.ProteinGroups": prefixed("Cont_"), "PG.Genes": "A"}
    columns |= each_run("[{n}] {run}.raw.PG.NrOfPrecursorsIdentified", 2)
    columns |= each_run("[{n}] {run}.raw.PG.IsSingleHit", "False")
    return pd.DataFrame(columns | each_run("[{n}] {run}.raw.PG.Quantity", WITH_NAN))


def spectronaut_long():
    rows = [
        ("Control", run, protein, "A", WITH_NAN[cell, gene], precursor, False)
        for precursor in ("_AK_", "_CK_")
        for cell, run in enumerate(RUNS)
        for gene, protein in enumerate(prefixed("Cont_"))
        if not GAPS[cell, gene]
    ]
    headings = "R.Condition R.FileName PG.ProteinGroups PG.Genes PG.Quantity EG.ModifiedSequence EG.IsDecoy"
    return pd.DataFrame(
        [*rows, ("Control", RUNS[0], PROTEINS[1], "A", 1.0, "_KA_", True)], columns=headings.split()
    )


TABLES = {  # the table, its mark for missing, its values, and how many of its first proteins are left out
    "MaxQuant LFQ": (label_free(), "", WITH_ZEROS, 3),
    "MaxQuant without LFQ": (maxquant(each_run("Intensity {run}", WITH_ZEROS)), "", WITH_ZEROS, 3),
    "MaxQuant TMT": (tmt(), "", WITH_ZEROS, 3),
    "MaxQuant through R": (
        label_free().rename(columns=lambda name: name.replace(" ", ".")),
        "",
        WITH_ZEROS,
        3,
    ),
    "FragPipe": (
        fragpipe(each_run("{run} Intensity", 5), each_run("{run} MaxLFQ Intensity", WITH_ZEROS)),
        *("", WITH_ZEROS, 1),
    ),
    "FragPipe without MaxLFQ": (
        fragpipe(each_run("{run} Intensity", WITH_ZEROS), each_run("{run} Unique Intensity", 5)),
        *("", WITH_ZEROS, 1),
    ),
    "TMT-Integrator": (tmt_integrator(), "NA", WITH_NAN, 1),
    "DIA-NN": (dia_nn(), "", WITH_NAN, 1),
    "Spectronaut": (spectronaut(), "Filtered", WITH_NAN, 1),
    "Spectronaut, NaN": (spectronaut(), "NaN", WITH_NAN, 1),
    "Spectronaut, long": (spectronaut_long(), "NaN", WITH_NAN, 1),
}


@pytest.mark.parametrize(
    "style", [{"sep": "\t"}, {}, {"sep": "\t", "decimal": ","}, {"sep": ";", "decimal": ","}]
)
@pytest.mark.parametrize("tool", TABLES)
def test_the_intensities_are_read_without_decoys_or_contaminants(tool, style, tmp_path, opened):
    table, missing, expected, n_left_out = TABLES[tool]
    table.to_csv(tmp_path / "a.txt", index=False, na_rep=missing, **style)
    with opened(tmp_path / "a.txt") as dataset:
        assert_array_equal(dense(dataset.matrix()), expected)
        assert all(protein in name for protein, name in zip(PROTEINS, dataset.labels("var"), strict=True))
        assert np.flatnonzero(~dataset.expression_genes()).tolist() == list(range(n_left_out))
        assert dataset.holds_intensities


@pytest.mark.parametrize("tool", ["MaxQuant LFQ", "FragPipe", "DIA-NN", "Spectronaut"])
def test_an_output_keeps_the_short_names_and_what_the_values_are(tool, tmp_path, opened):
    TABLES[tool][0].to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    with opened(tmp_path / "a.tsv") as dataset:
        dataset.save(tmp_path / "a.h5ad")
        kept = dataset.expression_genes()
    with opened(tmp_path / "a.h5ad") as dataset:
        assert dataset.column("obs", "short_name").text().tolist() == RUNS
        assert dataset.holds_intensities
        assert_array_equal(dataset.expression_genes(), kept)


@pytest.mark.parametrize("pattern", ["iBAQ *", "iBAQ", r"^iBAQ.+\d$"])
def test_another_quantity(pattern, tmp_path, read):
    label_free().to_csv(tmp_path / "a.txt", sep="\t", index=False)
    assert_array_equal(read(tmp_path / "a.txt", columns=pattern).values, WITH_ZEROS // 7)


def test_counts_of_spectra_are_not_intensities(tmp_path, opened):
    TABLES["FragPipe"][0].to_csv(tmp_path / "a.txt", sep="\t", index=False)
    with opened(tmp_path / "a.txt", columns=r"\d Spectral Count") as dataset:
        assert (dataset.shape, dataset.holds_intensities) == (GAPS.shape, False)


def test_cells_with_an_intensity_for_each_stain_are_not_fragpipes(tmp_path, read):
    stains = ["DAPI Intensity", "CD3 Intensity", "Eccentricity"]
    text = table_text(WITH_ZEROS[:, :3], [f"cell_{number}" for number in range(4)], stains)
    assert read(save(tmp_path / "a.csv", text)).genes == stains


def test_spectronauts_xls_is_text(tmp_path, read):
    spectronaut().to_csv(tmp_path / "Report.xls", sep="\t", index=False)
    assert_array_equal(read(tmp_path / "Report.xls").values, WITH_NAN)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (label_free().assign(**{"Ratio H/L": 1.5}), "SILAC.*--columns"),
        (pd.DataFrame({"Run": RUNS, "Precursor.Id": "AK2", "PG.MaxLFQ": 5.5}), "pg_matrix"),
        (spectronaut_long().assign(**{"PG.Quantity": lambda table: table.index}), "several values of PG.Q"),
    ],
)
def test_what_is_not_one_value_for_each_protein_and_run(table, cause, tmp_path, read):
    table.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    with pytest.raises(DataError, match=cause):
        read(tmp_path / "a.tsv")
