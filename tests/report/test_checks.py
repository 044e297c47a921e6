"""Each check fails on an input that was made to be bad, and passes on a good one."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import anndata
import numpy as np
import pytest

import wsvd_cli
from wsvd_cli import simulate
from wsvd_cli.api.storage.reading import find_fit
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.report.checks import overall, run_checks
from wsvd_cli.report.checks.batches import lone_owners, mixing
from wsvd_cli.report.checks.projection import novelty
from wsvd_cli.report.checks.stability import agreement
from wsvd_cli.report.evidence import Evidence
from wsvd_cli.report.maps import maps
from wsvd_cli.report.neighbours import nearest

CELLS, GENES = 800, 400


def counts(cells=CELLS, **options):
    data = simulate.counts(cells, GENES, **{"types": 4, "programmes": 1} | options)
    data.X = data.X.toarray()
    data.X[:, :80] = np.random.default_rng(0).poisson(data.obs[["depth"]], (cells, 80))
    data.var_names = [
        *(f"mt-Nd{n}" for n in range(40)),
        *(f"Rpl{n}" for n in range(40)),
        *data.var_names[80:],
    ]
    data.obs, data.var = data.obs[["label", "batch"]].copy(), data.var[[]]
    return data


@pytest.fixture
def checked(runner):
    def checks_of(data, fit=wsvd_cli.poisson_fit, **settings):
        fit(data, **settings)
        return run_checks(runner, Evidence.of(find_fit(MemoryDataset(data)), ()))

    return checks_of


def test_good_counts_pass(checked):
    found = {name: check.verdict for name, check in checked(counts()).items()}
    assert found.pop("batch_mixing") == found.pop("batch_states") == "skipped"
    assert set(found.values()) == {"pass"}


def test_good_real_counts_pass(checked, public_data):
    data = anndata.read_h5ad(public_data / "counts" / "pbmc3k.h5ad")[::2].copy()
    data.obs["batch"] = np.arange(data.n_obs) % 3
    assert {check.verdict for check in checked(data).values()} == {"pass"}


@pytest.mark.parametrize("settings", [{}, {"rank": 8, "penalty": 1}, {"fit": wsvd_cli.ppca, "rank": 8}])
@pytest.mark.parametrize("depth", [1, 200])
def test_noise_is_unstable_however_deep_and_however_fitted(checked, settings, depth):
    rng = np.random.default_rng(0)
    noise = anndata.AnnData(rng.poisson(depth * rng.gamma(2, 0.5, (400, 200))).astype(np.float32))
    assert checked(noise, **settings)["stability"].verdict == "fail"


def test_agreement_is_near_one_for_the_same_neighbours_and_zero_by_chance():
    first, second = np.random.default_rng(0).normal(size=(2, 500, 5))
    assert agreement(first, 3 * first[:, ::-1]) == pytest.approx(1 - 17 / 500, abs=0.002)
    assert agreement(first, second) == pytest.approx(0, abs=0.03)
    assert agreement(0 * first, 0 * first) == 0


def test_a_batch_effect_fails_until_it_is_given_as_the_batch(checked):
    data, rng = counts(), np.random.default_rng(0)
    data.obs["batch"] = np.arange(CELLS) % 2
    data.X[::2] = rng.binomial(data.X[::2].astype(int), rng.choice([0.3, 1], GENES))
    check = checked(data.copy())["batch_mixing"]
    assert check.verdict == "fail" and "--batch" in check.advice
    assert checked(data, batch="batch")["batch_mixing"].verdict == "pass"


def test_batches_that_lie_wholly_apart_fail_even_as_the_batch(checked):
    data = counts(types=8)
    data.obs["run"] = np.where(data.obs["label"].cat.codes % 2, "even", "odd")
    data.obs["day"] = np.arange(CELLS) % 2
    found = checked(data, batch=["day", "run"])
    assert found["batch_mixing"].verdict == found["batch_states"].verdict == "fail"
    assert "'run'" in found["batch_states"].finding and "'odd'" in found["batch_states"].finding


def test_unequal_composition_is_not_poor_mixing():
    rng = np.random.default_rng(0)
    state = np.repeat([0, 1, 2], [900, 900, 200])
    batch = (rng.random(2000) < np.array([0.2, 0.8, 1])[state]).astype(int)
    table = np.histogram2d(state, batch, (3, 2))[0]
    assert lone_owners(table).tolist() == [-1, -1, 1]
    neighbours = nearest(rng.normal(size=(2000, 3)) + 20 * state[:, None])
    assert mixing(neighbours, batch, state, table, np.zeros(3, bool)) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("name", "genes"), [("mitochondrial", np.s_[:40]), ("ribosomal", np.s_[40:80]), ("depth", np.s_[::2])]
)
def test_a_technical_gradient_fails(checked, name, genes):
    data, rng = counts(types=2), np.random.default_rng(0)
    data.X[:, genes] = rng.poisson((data.X[:, genes] + 1) * rng.lognormal(0, 1.5, (CELLS, 1)))
    assert checked(data)[name].verdict == "fail"


def test_types_that_differ_sevenfold_in_depth_do_not_fail(checked):
    data = counts(types=6)
    small = (data.obs["label"] == "type1").to_numpy()
    data.X[small] = np.random.default_rng(0).binomial(data.X[small].astype(int), 0.15)
    assert checked(data)["depth"].verdict in ("pass", "warn")


def test_a_handful_of_cells_fails_and_is_named(checked):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=(300, 30))
    assert checked(anndata.AnnData(values.copy()), wsvd_cli.ppca, rank=3)["few_cells"].verdict == "pass"
    values[[17, 170]] += 20 * rng.normal(size=30)
    check = checked(anndata.AnnData(values), wsvd_cli.ppca, rank=3)["few_cells"]
    assert check.verdict == "fail" and " 170" in check.finding


def test_a_projection_fails_on_a_foreign_reference(checked):
    own = counts(2 * CELLS, types=8)
    reference = wsvd_cli.poisson_fit(own[:CELLS].copy(), copy=True)
    assert overall(checked(own[CELLS:].copy(), wsvd_cli.project, reference=reference)) == "pass"
    foreign = checked(counts(types=8, seed=1), wsvd_cli.project, reference=reference)
    assert foreign["own_fit"].verdict == "fail"


def test_novelty_is_graded_by_the_share_flagged_and_gets_a_map():
    query = counts(200)
    wsvd_cli.project(query, reference=wsvd_cli.poisson_fit(query, copy=True))
    evidence, scores = Evidence.of(find_fit(MemoryDataset(query)), ()), np.linspace(0, 1, 200)
    for share, verdict in [(0.03, "pass"), (0.2, "warn"), (0.8, "fail")]:
        flagged = replace(evidence, result=replace(evidence.result, novelty=scores, novel=scores > 1 - share))
        assert novelty(flagged).verdict == verdict
    assert "wsvd_novelty" in [picture.title for picture in maps(flagged)]


def test_counts_that_were_moved_to_a_layer_are_found(checked):
    def fit_and_normalise(data):
        wsvd_cli.poisson_fit(data)
        data.layers["kept"], data.X = data.X, np.log1p(data.X)

    assert checked(counts(), fit_and_normalise) == checked(counts())


def test_the_verdicts_are_in_the_json_log(tmp_path):
    wsvd_cli.poisson_fit(counts(), max_iter=1, copy=True).write_h5ad(tmp_path / "fit.h5ad")
    arguments = shlex.split("report fit.h5ad -o page.html --log log.json --color label --color batch")
    subprocess.run([sys.executable, "-m", "wsvd_cli", *arguments], cwd=tmp_path, check=True)
    record = json.loads((tmp_path / "log.json").read_text("utf-8"))
    assert record["report"]["verdict"] == record["report"]["checks"]["convergence"]["verdict"] == "fail"
    assert record["report"]["checks"]["stability"]["value"] > 0.25
    assert record["iterations"] == []  # the halves' fits are not the run's
