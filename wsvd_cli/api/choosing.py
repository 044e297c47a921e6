"""Which fit `impute` uses: the stored one, one like it with other settings, or a first one."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wsvd_cli.api.job import Job
from wsvd_cli.api.matrix import Matrix, open_matrix, other_matrices, where_counts_are
from wsvd_cli.api.models import COUNTS, MODELS, WEIGHTED, ModelKind
from wsvd_cli.api.normalizing import on_the_counts
from wsvd_cli.api.storage.origin import Origin
from wsvd_cli.api.storage.params import inherit
from wsvd_cli.api.storage.reading import Stored, find_fit, stored_fits
from wsvd_cli.api.storage.slots import Slots, holds
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.models.intensities import loading_differs, zeros_mark_gaps
from wsvd_cli.settings.commands import Impute
from wsvd_cli.settings.resolve import amended, flag

_ANY_MODELS_SETTINGS = {name for model in MODELS.values() for name in model.settings}
_ALIKE_IN_ALL_MODELS = {"rank", "genes", "seed", "batch", "transform", "zeros_missing"}


@dataclass(frozen=True)
class Choice:
    """Settled before any fitting, so that the result's size can be checked first."""

    matrix: Matrix
    model: ModelKind
    settings: Impute
    stored: Stored | None = None  # if that is to be used
    is_first: bool = False  # whether the key holds no fit yet, so that the new one is stored


def choose_fit(job: Job, settings: Impute) -> Choice:
    """Settings that were not given are those of the stored fit, if there is one."""
    stored = _stored_fit(job.dataset, settings.key_added)
    choice = _first_fit(job, settings) if stored is None else _like_the_stored(job, settings, stored)
    foreign = settings.given & _ANY_MODELS_SETTINGS - set(choice.model.settings)
    if not choice.model.needs_counts:
        foreign |= {name for name in ("log_normalize", "corrected") if getattr(settings, name)}
    if foreign:
        raise UsageError(
            f"{flag(min(foreign))} does not apply to {choice.model.title}. "
            "Leave it out, or choose another with --model."
        )
    return choice


def _stored_fit(dataset: Dataset, key: str | None) -> Stored | None:
    fits = stored_fits(dataset)
    if not fits or key not in (None, *fits):
        if holds(dataset, ("obs", Slots(key).named("used"))):
            log.warning(
                "%s has lost the record of its fit, as happens when fits are concatenated. "
                "Fitting afresh with only the settings given here; give --batch again if it had one.",
                dataset.name,
            )
        return None
    stored = find_fit(dataset, key, "--key-added")
    if stored.is_projection:
        raise DataError(
            f"{dataset.name} holds a projection, not a fit of its own cells. "
            "Add --key-added NAME to fit one beside it."
        )
    return stored


def _like_the_stored(job: Job, settings: Impute, stored: Stored) -> Choice:
    params, model = stored.params, MODELS.get(settings.model, stored.model)
    with stage("reading"):
        layer, is_fitted = _fitted_layer(stored, settings)
    inherited = set(model.settings) if model is stored.model else _ALIKE_IN_ALL_MODELS & set(model.settings)
    settings = amended(inherit(_with_defaults(settings, model), params, inherited), {"layer": layer})
    if settings.se is not None and "se" not in settings.given and not Path(str(settings.se)).exists():
        raise DataError(f"The fit took its standard errors from {settings.se}. Give them again with --se.")
    asked = sorted(settings.given & _ANY_MODELS_SETTINGS - {"se", "layer"})
    differing = [name for name in asked if (getattr(settings, name) or None) != (params.get(name) or None)]
    differing += ["se"] * ("se" in settings.given and "se" not in params)
    differing += ["layer"] * (not is_fitted) + ["model"] * (model is not stored.model)
    matrix = open_matrix(job, layer)
    if not differing:
        log.info("Imputing with the fit that %s holds: %s.", job.dataset.name, model.title)
        return Choice(matrix, model, settings, stored)
    log.info(
        "The stored fit was made with a different %s, so imputing with a new one that is otherwise alike. "
        "The stored fit and its embedding stay as they are.",
        flag(differing[-1]),
    )
    return Choice(matrix, model, settings)


def _fitted_layer(stored: Stored, settings: Impute) -> tuple[str | None, bool]:
    """The matrix to impute, and whether it is the one that was fitted, which may have moved since."""
    dataset, origin, was = stored.dataset, stored.origin(), stored.params.get("layer")
    if settings.layer not in (None, was):
        is_copy = origin.entry is not None or not _holds_fitted(dataset, was, origin)
        return settings.layer, is_copy and _holds_fitted(dataset, settings.layer, origin)
    if _holds_fitted(dataset, was, origin):
        return was, True
    made = (stored.slots.imputed, stored.slots.imputed_sd, stored.slots.fitted)
    for layer in other_matrices(dataset, was) if settings.layer is None else []:
        if layer not in made and _holds_fitted(dataset, layer, origin):
            log.info("The values that were fitted are now in %s.", "X" if layer is None else repr(layer))
            return layer, True
    raise DataError(
        f"{'X' if was is None else f'Layer {was!r}'} of {dataset.name} no longer holds the "
        f"{'raw counts' if origin.is_counts else 'values'} that were fitted. "
        "Keep them in a layer before you change them, or fit again."
    )


def _holds_fitted(dataset: Dataset, layer: str | None, origin: Origin) -> bool:
    with suppress(DataError):
        return origin.matches(dataset.matrix(layer))
    return False


def _first_fit(job: Job, settings: Impute) -> Choice:
    """The model that was asked for, or else the one that suits the values."""
    if settings.model in ("auto", COUNTS.name):
        settings = on_the_counts(job.dataset, settings)
    matrix = open_matrix(job, settings.layer)
    found = matrix.stats
    if settings.transform == "log" and found.fractional and settings.kind == "posterior":
        settings = amended(settings, {"zeros_missing": True})  # these are no counts to normalise
    if model := MODELS.get(settings.model):
        return Choice(matrix, model, _with_defaults(settings, model), is_first=True)
    has_gaps = bool(found.missing or settings.zeros_missing or settings.se is not None or settings.se_layer)
    has_gaps = has_gaps or (not settings.allow_fractional and _zeros_are_gaps(matrix))
    if not has_gaps and (found.is_counts or settings.allow_fractional):
        log.info("The values are counts, so denoising them with the count model.")
        return Choice(matrix, COUNTS, settings, is_first=True)
    if not has_gaps and settings.kind == "posterior":
        otherwise = (
            "Add --zeros-missing if zeros stand for gaps, --allow-fractional if these are counts, "
            "or --kind fitted for the low-rank part."
        )
        raise DataError(
            f"{matrix.name} holds neither raw counts to denoise nor missing values to fill. "
            f"{where_counts_are(matrix) or otherwise}"
        )
    from wsvd_cli.models.gaussian import FOR_IMPUTATION

    log.info("The values are not complete raw counts, so imputing them with weighted SVD.")
    suited: dict[str, Any] = {"noise": FOR_IMPUTATION.noise} if settings.sigma2 == "auto" else {}
    suited["cell_intercept"] = "cell_intercept" not in settings.given and _needs_intercepts(matrix, settings)
    suited = {name: value for name, value in suited.items() if name not in settings.given}
    return Choice(matrix, WEIGHTED, amended(settings, suited), is_first=True)


def _needs_intercepts(matrix: Matrix, settings: Impute) -> bool:
    logged = settings.transform == "log" or (settings.transform == "auto" and matrix.holds_intensities)
    zeros_missing = settings.zeros_missing or _zeros_are_gaps(matrix)
    if (
        settings.solver == "em"
        or not settings.center
        or not loading_differs(matrix.source, logged, zeros_missing)
    ):
        return False
    log.info(
        "The cells differ in their overall level, so each gets an intercept. --no-cell-intercept gives none."
    )
    return True


def _zeros_are_gaps(matrix: Matrix) -> bool:
    """As they are for intensities. A table of those that happens to be complete comes back as it is."""
    return matrix.holds_intensities or zeros_mark_gaps(matrix.source, matrix.dataset.holds_intensities)


def _with_defaults(settings: Impute, model: ModelKind) -> Impute:
    """The models differ in whether they give each cell an intercept."""
    if "cell_intercept" in settings.given:
        return settings
    return amended(settings, {"cell_intercept": model.needs_counts})
