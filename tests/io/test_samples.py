"""Files that real tools wrote, against scanpy's readers."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
from numpy.testing import assert_array_equal

from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import Annotations
from wsvd_cli.io.write.output import write_h5ad

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::anndata.OldFormatWarning", "ignore:Moving element"
)
SOUPX = "cellranger_v2_raw_and_filtered_soupx"


def tenx(path, **options):
    return scanpy.io.read_10x_mtx(path, make_unique=False, gex_only=False, **options)


def tenx_h5(path):
    return scanpy.io.read_10x_h5(path, gex_only=False)


def table(separator, transposed):
    def reader(path):
        frame = pd.read_csv(path, sep=separator, index_col=0)
        return anndata.AnnData(frame.T if transposed else frame)

    return reader


READERS = {
    f"{SOUPX}/filtered_gene_bc_matrices/GRCh38": tenx,
    f"{SOUPX}/raw_gene_bc_matrices/GRCh38": tenx,
    "cellranger_v2_scanpy/filtered_gene_bc_matrices": lambda path: tenx(path / "hg19_chr21"),
    "cellranger_v3_multimodal_seurat": tenx,
    "cellranger_v3_scanpy/filtered_feature_bc_matrix": tenx,
    "cellranger_v3_scminer": tenx,
    "geo_prefixed_RENAMED": lambda path: tenx(path, prefix="GSM0000001_sampleA_"),
    "10x_h5/visium_filtered_feature_bc_matrix.h5": tenx_h5,
    "cellranger_v2_scanpy/filtered_gene_bc_matrices_h5.h5": tenx_h5,
    "cellranger_v3_scanpy/filtered_feature_bc_matrix.h5": tenx_h5,
    "h5ad/anndata_v0.5.0.h5ad": anndata.read_h5ad,
    "h5ad/anndata_v0.7.0.h5ad": anndata.read_h5ad,
    "h5ad/anndata_v0.7.8.h5ad": anndata.read_h5ad,
    "kallisto_bustools/genes.h5ad": anndata.read_h5ad,
    "tables/scprep_cells_by_genes.csv": table(",", transposed=False),
    "tables/seurat_pbmc_raw.txt": table("\t", transposed=True),
    "tables/R_written_sc_dropseq.count.csv.gz": table(",", transposed=True),
    "../missing/leduc_cells_by_peptides.csv": table(",", transposed=False),
    "../missing/metaboliteData.csv": table(",", transposed=False),
    "../standard_errors/cdbn_se.csv.gz": table(",", transposed=False),
}


@pytest.fixture
def formats(public_data):
    return public_data / "formats"


@pytest.mark.parametrize("name", READERS)
def test_samples_read_as_other_readers_read_them(name, formats, read):
    ours, theirs = read(formats / name), READERS[name](formats / name)
    assert_array_equal(ours.values, theirs.to_df())
    assert (ours.cells, ours.genes) == (theirs.obs_names.tolist(), theirs.var_names.tolist())


@pytest.mark.parametrize(
    ("name", "options", "transposed"),
    [
        ("cellranger_v2_mixed_gz_scprep/matrix.mtx.gz", {}, True),
        ("kallisto_bustools/genes.mtx", {}, False),
        ("parse_sceptre/gene_mat.mtx", {"cells_in": "rows"}, False),
    ],
)
def test_mtx_samples_read_as_scanpy_reads_the_matrix(name, options, transposed, formats, read):
    theirs = scanpy.io.read_mtx(formats / name).X.toarray()
    assert_array_equal(read(formats / name, **options).values, theirs.T if transposed else theirs)


def test_the_alevin_fry_sample_is_collapsed(formats, read):
    parts = scanpy.io.read_mtx(formats / "alevin_fry/alevin/quants_mat.mtx").X.toarray()
    assert_array_equal(read(formats / "alevin_fry").values, parts.reshape(3, 3, 2).sum(axis=1))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cellranger_v2_scanpy/multiple_genomes.h5", "another_genome, hg19_chr21"),
        (SOUPX, "holds 2 matrices"),
        ("h5ad/anndata_v0.11.4.h5ad", "no X matrix"),
        ("parse_sceptre/gene_mat.mtx", "no file of cell names"),
        ("tables/R_written_sc_dropseq.metadata.csv.gz", "line 2, column 'outliers': 'FALSE'"),
    ],
)
def test_samples_that_are_refused(name, reason, formats, read):
    with pytest.raises(DataError, match=reason):
        read(formats / name)


@pytest.mark.parametrize("version", ["0.5.0", "0.7.0", "0.7.8"])
def test_old_files_keep_all_that_they_held(version, formats, opened, tmp_path):
    path = formats / f"h5ad/anndata_v{version}.h5ad"
    before = anndata.read_h5ad(path)
    with opened(path) as dataset:
        category = before.obs.select_dtypes("category").columns[0]
        assert dataset.column("obs", category).text().tolist() == before.obs[category].tolist()
        write_h5ad(dataset, Annotations({("obs", "new"): np.arange(before.n_obs)}), tmp_path / "out.h5ad")
    after = anndata.read_h5ad(tmp_path / "out.h5ad")
    pd.testing.assert_frame_equal(after.obs, before.obs.assign(new=np.arange(before.n_obs)))
    pd.testing.assert_frame_equal(after.var, before.var)
    assert (after.raw.X != before.raw.X).nnz == 0
    for slot in ("obsm", "varm", "obsp", "layers", "uns"):
        assert set(getattr(after, slot)) == set(getattr(before, slot))
