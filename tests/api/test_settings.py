import pytest

import wsvd_cli
from wsvd_cli import UsageError
from wsvd_cli.api.models import MODELS
from wsvd_cli.models import counts, gaussian
from wsvd_cli.settings.commands import PoissonFit, Ppca, WeightedFit
from wsvd_cli.settings.resolve import resolve


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("rank", "12", 12),
        ("rank", "auto", "auto"),
        ("genes", "all", "all"),
        ("penalty", "1e-2", 0.01),
        ("penalty", 0, 0.0),
        ("memory", "2GB", 2 * 10**9),
        ("memory", "1.5 GiB", 3 * 2**29),
        ("memory", "6.GB", 6 * 10**9),
        ("memory", "500m", 5 * 10**8),
        ("covariate", "age", ("age",)),
        ("covariate", ["age", "sex", "age"], ("age", "sex")),
    ],
)
def test_text_and_python_values_are_read_alike(name, given, value):
    assert getattr(resolve(PoissonFit, {name: given}), name) == value


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *(("rank", value) for value in (0, "1.5", True, "all", [3])),
        *(("penalty", value) for value in (-1, "nan", "inf")),
        *(("memory", value) for value in ("4", 4000, "lots", "-2GB")),
        ("dispersion", "Gene"),
        ("cell_intercept", "false"),
        ("key_added", "a/b"),
        ("covariate", [1]),
    ],
)
def test_a_bad_value_names_the_flag(name, given):
    with pytest.raises(UsageError, match=f"^--{name.replace('_', '-')} must be"):
        resolve(PoissonFit, {name: given})


def test_what_is_given_beats_the_config_which_beats_the_default(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("\ufeffrank = 5\nmax-iter = 7\ncell_intercept = false\n", encoding="utf-8")
    settings = resolve(PoissonFit, {"config": config, "rank": "auto", "max_iter": None})
    assert (settings.rank, settings.max_iter, settings.cell_intercept, settings.seed) == ("auto", 7, False, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dispersoin = 'none'", "Did you mean 'dispersion'"),
        ("solver = 'em'", "'solver' does not apply to this command"),
        ("[poisson-fit]\nrank = 3", "not in a table"),
        ("rank = -3", "rank must be a whole number"),
        ("rank = auto", "not valid TOML.*line 1"),
    ],
)
def test_a_bad_config_names_the_file_and_the_fault(text, message, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(UsageError, match=f"config.toml.*{message}"):
        resolve(PoissonFit, {"config": tmp_path / "config.toml"})


@pytest.mark.parametrize(
    ("command", "model", "options"),
    [
        (PoissonFit, "poisson", counts.Options),
        (WeightedFit, "wsvd", gaussian.Options),
        (Ppca, "ppca", gaussian.Options),
    ],
)
def test_the_models_are_tested_at_the_defaults_that_users_get(command, model, options):
    assert MODELS[model].options(command()) == options()


def test_a_models_advice_is_worded_as_flags(gaps, example, caplog):
    with pytest.raises(wsvd_cli.DataError, match=r"Choose a lower --rank\.$"):
        wsvd_cli.poisson_fit(example, rank=20, genes=10)
    with caplog.at_level("INFO"):
        wsvd_cli.fit(gaps, rank=2, solver="em", max_iter=2)
    assert "--solver em cannot estimate the penalty, so it has none. --penalty sets one." in caplog.text
