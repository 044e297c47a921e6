import numpy as np
import pytest
from scipy.spatial import cKDTree

from tests.models.counts.cases import batches, distance, fit, impute, planted, project
from wsvd_cli.models.counts.embedding.alignment import share_beyond_chance
from wsvd_cli.models.design import Batches, Design

CELLS, GENES = 1800, 300
LABELS = np.arange(CELLS) % 5
RNG = np.random.default_rng(0)
TYPES = RNG.normal(0, 0.6, (5, GENES))
EFFECTS = RNG.normal(0, 0.4, (4, 1, GENES)) + RNG.normal(0, 0.15, (4, 5, GENES))  # batches × types × genes
DRAW = RNG.random(CELLS)


def counts(codes, effects=EFFECTS):
    return planted(CELLS, GENES, [0.1], level=-0.5, extra=TYPES[LABELS] + effects[codes, LABELS]).y


def scores(points, labels, codes):
    """Purity, and mixing as a share of what chance would give, in the types that several batches have."""
    near = cKDTree(points).query(points, 16)[1][:, 1:]
    table = np.histogram2d(labels, codes, [np.arange(6), np.arange(codes.max() + 2)])[0]
    chance = 1 - table[labels, codes] / table.sum(axis=1)[labels]
    foreign = (codes[near] != codes[:, None]).mean(axis=1)
    return (labels[near] == labels[:, None]).mean(), foreign[chance > 0].sum() / chance.sum()


def as_covariate(codes):
    return Design(covariates=codes[:, None].astype(float), covariate_levels=(np.array(["a", "b"]),))


@pytest.mark.parametrize(
    ("design", "options"), [(batches, {}), (as_covariate, {}), (batches, {"penalty": 10, "rank": 5})]
)
def test_a_difference_in_composition_is_no_batch_effect(runner, design, options):
    codes = (np.where(LABELS == 0, 0.9, 0.3) > DRAW).astype(int)
    found = fit(runner, counts(codes, 0 * EFFECTS), design(codes), **options)
    purity, mixing = scores(found.embedding, LABELS, codes)
    assert purity > 0.99
    assert mixing > 0.95


@pytest.mark.parametrize("effect", [0, 1, 9], ids=lambda times: f"{times} times the noise")
def test_the_share_of_offsets_beyond_chance_is_that_of_the_real_effect(effect):
    rng, sizes, weight = np.random.default_rng(0), np.array([300, 900]), np.full(20_000, 0.2)
    offsets = rng.normal(size=(2, len(weight))) * np.sqrt((1 + effect) / np.outer(sizes, weight))
    offsets[0, :50] += 3  # the markers of a type that one batch has more of
    assert share_beyond_chance(offsets, sizes, weight) == pytest.approx(effect / (1 + effect), abs=0.04)


@pytest.mark.parametrize("design", [batches, as_covariate])
def test_effects_that_differ_by_type_are_removed(runner, design):
    y = counts(codes := (DRAW < 0.5).astype(int))
    assert scores(fit(runner, y).embedding, LABELS, codes)[1] < 0.05
    purity, mixing = scores(fit(runner, y, design(codes)).embedding, LABELS, codes)
    assert purity > 0.99
    assert mixing > 0.9


def test_types_that_one_batch_lacks_stay_apart(runner):
    codes = np.where(LABELS < 2, LABELS, DRAW < 0.5)
    purity, mixing = scores(fit(runner, counts(codes), batches(codes)).embedding, LABELS, codes)
    assert purity > 0.99
    assert mixing > 0.9


def test_two_batch_columns_are_both_removed(runner):
    codes = (4 * DRAW).astype(int)
    levels = np.array(["a", "b"])
    design = Design((Batches("donor", codes % 2, levels), Batches("kit", codes // 2, levels)))
    purity, mixing = scores(fit(runner, counts(codes), design).embedding, LABELS, codes)
    assert purity > 0.99
    assert mixing > 0.9


@pytest.mark.parametrize("types", [5, 2], ids=["of all types", "of two types"])
def test_a_new_batch_is_aligned_and_the_old_ones_keep_their_places(runner, types):
    y = counts(codes := (3 * DRAW).astype(int))
    old, kept = codes < 2, (codes < 2) | (types > LABELS)
    found = fit(runner, y[old], batches(codes[old]))
    placed = project(runner, y[kept], found, design=batches(codes[kept])).embedding
    assert distance(placed[old[kept]], found.embedding) < 0.02
    purity, mixing = scores(placed, LABELS[kept], np.int64(~old[kept]))
    assert purity > 0.99
    assert mixing > 0.8


@pytest.mark.parametrize("kind", ["fitted", "posterior"])
def test_values_can_be_imputed_without_the_batch_effect(runner, kind):
    codes = (np.where(LABELS == 0, 0.9, 0.3) > DRAW).astype(int)
    y = counts(codes)
    found = fit(runner, y, batches(codes), genes=250)

    def between_batches(values):
        shares = values / y.sum(axis=1, keepdims=True)
        logs = np.log([[shares[(t == LABELS) & (codes == b)].mean(axis=0) for t in range(5)] for b in (0, 1)])
        return np.sqrt(np.square(logs[0] - logs[1]).mean())

    plain, corrected = (
        impute(runner, y, found, batches(codes), kind=kind, corrected=switch)["value"]
        for switch in (False, True)
    )
    assert between_batches(plain) > 0.5
    assert between_batches(corrected) < 0.15
    assert np.median(corrected.sum(axis=1) / y.sum(axis=1)) == pytest.approx(1, abs=0.05)
