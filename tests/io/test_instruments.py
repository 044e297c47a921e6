"""Made-up files in the layouts of real instruments, through the command with its defaults."""

import anndata
import pytest
from numpy.testing import assert_allclose

from wsvd_cli.cli.process import run


@pytest.fixture
def fitted(public_data, tmp_path):
    def fitted(name, command="poisson-fit"):
        output = tmp_path / "out.h5ad"
        assert run([command, str(public_data / "awkward" / name), "--quiet", "-o", str(output)]) == 0
        return anndata.read_h5ad(output)

    return fitted


@pytest.mark.parametrize("name", ["htseq_summary_rows", "ercc_rows", "length_only", "geo_coords"])
def test_a_plate_with_more_in_it_gives_the_scores_of_the_clean_one(name, fitted):
    expected, found = fitted("plate_clean.tsv").obsm, fitted(f"{name}.tsv").obsm
    assert expected["wsvd_factors"].shape == (60, 2)
    for slot in ("wsvd_factors", "X_pca"):
        assert_allclose(found[slot], expected[slot], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "command", "shape", "used"),
    [
        ("citeseqcount", "poisson-fit", (60, 7), (60, 6)),
        ("xy_area_cluster.csv", "poisson-fit", (60, 30), (60, 30)),
        ("indrops_text_columns.csv", "poisson-fit", (60, 30), (60, 30)),
        ("cosmx_exprMat.csv", "poisson-fit", (60, 36), (57, 30)),
        ("merscope_blanks.csv", "poisson-fit", (60, 35), (60, 30)),
        ("rhapsody_abseq.csv", "poisson-fit", (60, 34), (60, 30)),
        ("gex_adt.h5ad", "poisson-fit", (60, 34), (60, 30)),
        ("atac_peaks_bed", "poisson-fit", (60, 40), (60, 40)),
        ("uniprot_rows.csv", "fit", (16, 120), (16, 120)),
        ("diann_pg_matrix.tsv", "fit", (16, 120), (16, 120)),
        ("filtered_marker.csv", "fit", (16, 120), (16, 120)),
        ("maxquant_proteinGroups.txt", "fit", (16, 120), (16, 115)),
    ],
)
def test_only_measurements_are_fitted(name, command, shape, used, fitted):
    adata = fitted(name, command)
    assert adata.shape == shape
    assert (adata.obs["wsvd_used"].sum(), adata.var["wsvd_used"].sum()) == used
