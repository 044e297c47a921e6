import logging
import pickle
from contextlib import contextmanager

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.io import files
from tests.io.files import CELLS, COUNTS, GENES, IDS, dense, save
from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import Annotations
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.study import dataset as dataset_module
from wsvd_cli.io.study import sample as sample_module
from wsvd_cli.io.study.opening import open_study
from wsvd_cli.io.study.sheet import list_samples, read_sheet
from wsvd_cli.io.workspace import Workspace
from wsvd_cli.io.write.output import write_h5ad

pytestmark = pytest.mark.filterwarnings("ignore:.* names are not unique:UserWarning")

ORDER = np.random.default_rng(0).permutation(len(GENES))


@pytest.fixture
def study(scratch, caplog):
    caplog.set_level(logging.INFO, "wsvd_cli")

    @contextmanager
    def opened(samples, memory=2**30, layer=None, gaps="never", **options):
        sheet = list_samples(samples) if isinstance(samples, dict) else read_sheet(samples)
        workspace = Workspace(memory, scratch, 2)
        with workspace.cleanup:
            yield open_study(sheet, ReadOptions(**options), workspace, layer, gaps)

    return opened


@pytest.fixture
def joined(study, tmp_path):
    def joined(samples, **options):
        with study(samples, **options) as dataset:
            write_h5ad(dataset, Annotations(), tmp_path / "study.h5ad")
        return anndata.read_h5ad(tmp_path / "study.h5ad")

    return joined


def sample(genes=slice(None), names=GENES, values=COUNTS, **var):
    frame = pd.DataFrame(var, index=names).iloc[genes]
    return anndata.AnnData(sparse.csr_matrix(values[:, genes]), pd.DataFrame(index=CELLS), frame)


@pytest.fixture
def mixed(tmp_path):
    """The same counts in five formats, with the genes in three orders and named in three ways."""
    sample(ORDER, [f"{name}.7" for name in IDS]).write_h5ad(tmp_path / "ids.h5ad")
    return {
        "table": save(tmp_path / "t.csv", files.table_text(COUNTS.T[::-1], GENES[::-1], CELLS)),
        "ids": tmp_path / "ids.h5ad",
        "mtx": files.cell_ranger_3(tmp_path / "mtx"),
        "h5": files.cell_ranger_h5(tmp_path),
        "zarr": files.zarr(tmp_path, COUNTS),
    }


@pytest.mark.parametrize("memory", [0, 20_000, 2**30])
def test_any_mix_of_formats_gives_one_matrix_in_the_first_samples_order(study, mixed, memory):
    expected = np.tile(COUNTS[:, ::-1], (5, 1))
    with study(mixed, memory) as dataset:
        source = dataset.matrix()
        assert dataset.labels("var").tolist() == GENES[::-1]
        assert dataset.column("var", "gene_ids").text().tolist() == IDS[::-1]
        assert source.on_disk == (memory == 0)
        source = pickle.loads(pickle.dumps(source))
        for start, stop in [(0, 225), (0, 45), (44, 46), (45, 90), (10, 200), (224, 225)]:
            rows = source.read(start, stop)
            np.testing.assert_array_equal(rows.toarray(), expected[start:stop])
            assert rows.has_canonical_format


def test_the_blocks_do_not_depend_on_the_memory(study, tmp_path):
    sample(ORDER[:20]).write_h5ad(tmp_path / "b.h5ad")
    sizes = set()
    for memory in (0, 2**30):
        with study({"a": files.h5ad(tmp_path), "b": tmp_path / "b.h5ad"}, memory) as dataset:
            sizes.add(dataset.matrix().stored)
    assert len(sizes) == 1


def test_a_study_that_is_written_while_the_fit_runs_is_the_same(study, mixed, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_module, "EARLY_BYTES", range(2**30))
    (folder := tmp_path / "out").mkdir()
    with study(mixed) as dataset:
        dataset.start_saving(folder / "unfinished.h5ad")
    with study(mixed) as dataset:
        dataset.start_saving(folder / "study.h5ad")
        monkeypatch.setattr(dataset, "_write", None)
        write_h5ad(dataset, Annotations(), folder / "study.h5ad")
    assert files.names_in(folder) == ["study.h5ad"]
    np.testing.assert_array_equal(anndata.read_h5ad(folder / "study.h5ad").X.toarray()[-45:], COUNTS[:, ::-1])


def test_an_option_holds_for_the_samples_that_it_suits(study, mixed):
    with study(mixed, cells_in="columns") as dataset:
        assert dataset.shape == (225, 24)


def test_a_gene_that_a_sample_lacks_is_not_in_x_and_its_counts_are_kept(joined, caplog):
    result = joined({"a": sample(slice(0, 22)), "b": sample(ORDER[ORDER > 0]), "c": sample()})
    assert result.var_names.tolist() == GENES[1:22]
    np.testing.assert_array_equal(result.X.toarray(), np.tile(COUNTS[:, 1:22], (3, 1)))
    record = result.uns["wsvd_study"]
    others = [GENES.index(name) for name in record["unshared"].index]
    measured = np.array([[gene < 22 for gene in others], [gene > 0 for gene in others], [True] * 3])
    assert sorted(others) == [0, 22, 23]
    np.testing.assert_array_equal(record["measured"], measured)
    expected = np.tile(COUNTS[:, others], (3, 1)) * measured.repeat(45, axis=0)
    np.testing.assert_array_equal(result.obsm["wsvd_unshared"].toarray(), expected)
    assert "3 of the 24 genes are not in every sample: 'a' lacks 2 " in caplog.text
    assert "'b' lacks 1 (Sym0)" in caplog.text


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_among_values_with_gaps_such_a_gene_is_missing(study, layout):
    values = np.log(COUNTS + 2)
    first, second = sample(slice(0, 22), values=values), sample(ORDER[ORDER > 0], values=values)
    first.X, second.X = first.X.toarray(), layout(second.X.toarray())
    expected = np.tile(values, (2, 1))
    expected[:45, 22:] = expected[45:, 0] = np.nan
    with study({"a": first, "b": second}, gaps="auto") as dataset:
        order = [GENES.index(name) for name in dataset.labels("var")]
        np.testing.assert_array_equal(dense(dataset.matrix()), expected[:, order])
        assert len(order) == 24


def test_counts_have_no_gaps_for_any_model_unless_it_is_asked(study):
    for gaps, n_genes in (("auto", 22), ("always", 24)):
        with study({"a": sample(slice(0, 22)), "b": sample()}, gaps=gaps) as dataset:
            assert dataset.shape[1] == n_genes


def test_ids_decide_over_symbols(joined):
    twice, renamed = ["Twin", "Twin", *GENES[2:]], ["Twin", "Twin", "New", *GENES[3:]]
    other_ids = [*IDS[:-1], "ENSG99"]
    result = joined({"a": sample(names=twice, gene_ids=IDS), "b": sample(ORDER, renamed, gene_ids=other_ids)})
    assert result.var["gene_ids"].tolist() == IDS[:-1]
    assert result.var["other_name"].iloc[2] == "New"
    np.testing.assert_array_equal(result.X.toarray(), np.tile(COUNTS[:, :-1], (2, 1)))


def test_a_repeated_symbol_with_no_id_is_matched_only_in_equal_lists(joined):
    twice = ["Twin", "Twin", *GENES[2:]]
    assert joined({"a": sample(names=twice), "b": sample(names=twice)}).n_vars == 24
    result = joined({"a": sample(names=twice), "b": sample(ORDER, twice)})
    assert result.var_names.tolist() == GENES[2:]
    assert result.X.sum() + result.obsm["wsvd_unshared"].sum() == 2 * COUNTS.sum()


def test_names_that_r_changed_are_matched(joined):
    names = ["HLA-A", "MT-CO1", *GENES[2:]]
    result = joined(
        {"a": sample(names=names), "b": sample(ORDER, [name.replace("-", ".") for name in names])}
    )
    np.testing.assert_array_equal(result.X.toarray(), np.tile(COUNTS, (2, 1)))


def test_no_overlap_is_refused_with_its_row_before_any_mtx_file_is_read(study, tmp_path, monkeypatch):
    files.cell_ranger_3(tmp_path / "human")
    sample(names=[name.upper() for name in GENES]).write_h5ad(tmp_path / "mouse.h5ad")
    sheet = save(tmp_path / "samples.csv", "sample,path\nm,mouse.h5ad\nh1,human\nh2,human/matrix.mtx.gz\n")
    opened, open_in = [], sample_module.open_in
    monkeypatch.setattr(
        sample_module, "open_in", lambda path, *rest: opened.append(path) or open_in(path, *rest)
    )
    with (
        pytest.raises(DataError, match=r"row 2 \(sample 'm'\) has no genes in common with .*row 3"),
        study(sheet),
    ):
        pass
    assert opened == [tmp_path / "mouse.h5ad"]


def test_samples_that_overlap_only_in_pairs_are_refused(study):
    samples = {"a": sample(slice(0, 16)), "b": sample(slice(8, 24)), "c": sample(np.r_[:8, 16:24])}
    with pytest.raises(DataError, match=r"sample 'c'.* has none of the genes"), study(samples):
        pass


def test_numbered_genes_match_only_as_many_numbered_genes(study):
    numbers = list(map(str, range(24)))
    with study({"a": sample(names=numbers), "b": sample(names=numbers)}) as dataset:
        assert dataset.shape[1] == 24
    with (
        pytest.raises(DataError, match="no genes"),
        study({"a": sample(names=numbers), "b": sample(slice(9), numbers)}),
    ):
        pass


def test_cell_names_change_only_if_they_repeat(joined):
    other = sample()
    result = joined({"a": sample(), "b": other})
    assert result.obs_names.tolist() == [f"{cell}-{name}" for name in "ab" for cell in CELLS]
    assert result.obs["barcode"].tolist() == CELLS * 2
    other.obs_names = [f"x{cell}" for cell in CELLS]
    assert joined({"a": sample(), "b": other}).obs_names.tolist() == [*CELLS, *other.obs_names]
    other.obs_names = ["x", "x", "x", *CELLS[3:]]
    assert joined({"a": other, "a-1": other}).obs_names.is_unique


def test_every_samples_own_columns_are_kept(joined, tmp_path):
    first, second = (
        sample(kind=["x"] * 24, mean=COUNTS.mean(0)),
        sample(ORDER, kind=["x"] * 24, mean=np.ones(24)),
    )
    first.obs = first.obs.assign(reads=np.arange(45), donor="own", cluster=3, doublet=True)
    second.obs = second.obs.assign(cluster="T cell", sample="inner")
    first.obsm["spatial"], second.obsm["spatial"] = np.zeros((45, 2)), np.ones((45, 2))
    first.write_h5ad(tmp_path / "a.h5ad"), second.write_h5ad(tmp_path / "b.h5ad")
    result = joined(save(tmp_path / "s.csv", "sample,path,donor\n002,a.h5ad,d1\n001,b.h5ad,d2\n"))
    first_cells = result.obs.iloc[[1, 46]].astype(object).fillna("-").drop(columns="barcode")
    assert first_cells.to_dict("list") == {
        "sample": ["002", "001"],
        "sample_original": ["-", "inner"],
        "donor": ["d1", "d2"],
        "donor_original": ["own", "-"],
        "reads": [1, "-"],
        "cluster": ["3", "T cell"],
        "doublet": ["True", "-"],
    }
    assert list(result.var) == ["kind", "mean-002", "mean-001"]
    np.testing.assert_array_equal(result.var["mean-002"], COUNTS.mean(0))
    assert result.obsm["spatial"].sum() == 90


def test_ids_that_differ_in_their_versions_are_still_the_studys_ids(joined):
    var = joined({"a": sample(gene_ids=IDS), "b": sample(ORDER, gene_ids=[f"{name}.2" for name in IDS])}).var
    assert var.astype(str).to_dict("list") == {"gene_ids": IDS, "gene_ids-b": [f"{name}.2" for name in IDS]}


def test_a_layer_of_counts_goes_with_samples_that_hold_counts_in_x(joined, tmp_path, caplog):
    processed = sample(values=np.log1p(COUNTS))
    processed.layers["counts"] = processed.layers["spliced"] = sparse.csr_matrix(COUNTS)
    samples = {"a": processed, "b": files.cell_ranger_3(tmp_path / "b")}
    result = joined(samples, layer="counts")
    for matrix in (result.X, result.layers["counts"]):
        np.testing.assert_array_equal(matrix.toarray(), np.tile(COUNTS, (2, 1)))
    assert "cannot be joined: layers['spliced']" in caplog.text
    with pytest.raises(DataError, match=r"sample 'b'.*no layer 'spliced'"):
        joined(samples, layer="spliced")


def test_an_antibody_with_its_genes_name_leaves_the_gene_to_be_matched(joined):
    types = ["Gene Expression"] * len(GENES) + ["Antibody Capture"]
    cite = sample(names=[*GENES, GENES[0]], values=np.c_[COUNTS, COUNTS[:, 5]], feature_types=types)
    result = joined({"plain": sample(), "cite": cite})
    np.testing.assert_array_equal(result.X.toarray(), np.tile(COUNTS, (2, 1)))
