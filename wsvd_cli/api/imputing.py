"""Denoise counts or fill gaps, with the stored fit or a new one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from wsvd_cli.api import slots
from wsvd_cli.api.design import build_design
from wsvd_cli.api.fitting import MODEL_SETTINGS, fit_model
from wsvd_cli.api.job import Job
from wsvd_cli.api.matching import find_genes
from wsvd_cli.api.matrix import Matrix, open_matrix, require_counts, where_counts_are
from wsvd_cli.api.predicting import Fitted, check_not_input, prediction_dtype, reserve_dense
from wsvd_cli.api.standard_errors import open_standard_errors
from wsvd_cli.api.stored import inherit, storable, stored_value
from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Annotations, Dataset, LayerStream, Slot
from wsvd_cli.io.write.output import sd_path, write_table
from wsvd_cli.models.gaussian import FOR_IMPUTATION
from wsvd_cli.settings.commands import Impute
from wsvd_cli.settings.resolve import amended, flag

_MODEL_NAMES = {"poisson": "the count model", "wsvd": "weighted SVD", "ppca": "probabilistic PCA"}
_ANY_MODELS_SETTINGS = {name for names in MODEL_SETTINGS.values() for name in names}
_TEXT_BYTES = {"float32": 12, "float64": 20}  # for one number in a table, with its separator


@dataclass(frozen=True)
class _Plan:
    """What to impute from: settled before any fitting, so that the result's size can be checked first."""

    matrix: Matrix
    settings: Impute
    model: str
    record: dict[str, Any] | None  # of the stored fit, if that is to be used
    genes: Array | None

    @property
    def parts(self) -> tuple[str, ...]:
        return ("value", "sd") if self.settings.sd else ("value",)

    @property
    def n_genes(self) -> int:
        return self.matrix.dataset.shape[1] if self.genes is None else len(self.genes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return prediction_dtype(self.matrix, self.model)


def impute(job: Job, settings: Impute) -> Annotations:
    """The task of `impute`, for an AnnData or an h5ad file."""
    plan = _plan(job, settings)
    names = slots.Slots(settings.key_added)
    layers = dict(zip(plan.parts, (names.imputed, names.imputed_sd), strict=False))
    check_not_input(plan.settings, layers.values())
    size = len(layers) * (plan.dtype.itemsize + (0 if plan.genes is None else 4))
    reserve_dense(job, "The imputed values", plan.n_genes, size)
    if plan.genes is not None:
        job.runner.require(job.dataset.shape[0] * plan.n_genes * size)
    fitted, values = _fit_or_load(job, plan)
    values |= dict.fromkeys(slots.earlier_imputation(job.dataset, names, plan.settings.layer))
    chunks = _predict(job, plan, fitted, settings.sd)
    if plan.genes is not None:
        values |= _sparse_layers(plan, plan.genes, layers, chunks)
        values[names.imputed_genes] = np.isin(np.arange(job.dataset.shape[1]), plan.genes)
        return Annotations(values)
    renamed = ({name: chunk[part] for part, name in layers.items()} for chunk in chunks)
    return Annotations(values, LayerStream(tuple(layers.values()), plan.dtype, renamed))


def impute_to_table(job: Job, settings: Impute, path: Path) -> None:
    """Write the imputed values as a table, and any standard deviations as a second one beside it."""
    plan = _plan(job, settings)
    reserve_dense(job, "The imputed values", plan.n_genes, len(plan.parts) * _TEXT_BYTES[plan.dtype.name])
    fitted, _ = _fit_or_load(job, plan)
    with stage("writing"):
        if settings.sd:
            write_table(
                job.dataset, _part("sd", _predict(job, plan, fitted, True)), sd_path(path), plan.genes
            )
            log.info("Wrote the standard deviations to %s.", sd_path(path))
        write_table(job.dataset, _part("value", _predict(job, plan, fitted, False)), path, plan.genes)


def _plan(job: Job, settings: Impute) -> _Plan:
    genes = find_genes(job.dataset, settings.only) if settings.only else None
    record = _usable_record(job.dataset, settings)
    if record:
        model = str(record["model"])
        settings = inherit(settings, record["params"], MODEL_SETTINGS[model])
        matrix = open_matrix(job, settings.layer)
        log.info("Imputing with the fit that %s holds: %s.", job.dataset.name, _MODEL_NAMES[model])
    else:
        matrix = open_matrix(job, settings.layer)
        model, settings = _choose_model(matrix, settings)
    foreign = settings.given & _ANY_MODELS_SETTINGS - set(MODEL_SETTINGS[model])
    if settings.log_normalize and model != "poisson":
        foreign |= {"log_normalize"}
    if foreign:
        raise UsageError(
            f"{flag(min(foreign))} does not apply to {_MODEL_NAMES[model]}. "
            "Leave it out, or choose another with --model."
        )
    return _Plan(matrix, settings, model, record, genes)


def _usable_record(dataset: Dataset, settings: Impute) -> dict[str, Any] | None:
    """The stored fit's record, unless the settings ask for something else."""
    keys = slots.stored_keys(dataset)
    if not keys or settings.key_added not in (None, *keys):
        return None
    if settings.key_added not in keys and len(keys) > 1:
        raise UsageError(
            f"{dataset.name} holds the fits {', '.join(map(str, keys))}. Choose with --key-added."
        )
    record = slots.load_record(dataset, settings.key_added)
    if "reference" in record["params"]:
        raise DataError(
            f"{dataset.name} holds a projection, not a fit of its own cells. "
            "Add --key-added NAME to fit one beside it."
        )
    asked = storable(settings, sorted(settings.given & _ANY_MODELS_SETTINGS - {"se"}))
    differing = [name for name in asked if stored_value(asked, name) != stored_value(record["params"], name)]
    differing += ["se"] * ("se" in settings.given and "se" not in record["params"])
    differing += ["model"] * (settings.model not in ("auto", record["model"]))
    if differing:
        log.info("The stored fit was made with a different %s, so fitting afresh.", flag(differing[-1]))
    return None if differing else record


def _choose_model(matrix: Matrix, settings: Impute) -> tuple[str, Impute]:
    """The model that was asked for, or else the one that suits the values."""
    if settings.model != "auto":
        return settings.model, settings
    found = matrix.stats
    has_gaps = found.missing or settings.zeros_missing or settings.se is not None or settings.se_layer
    if not has_gaps and (found.is_counts or settings.allow_fractional):
        log.info("The values are counts, so denoising them with the count model.")
        return "poisson", settings
    if not has_gaps and settings.kind == "posterior":
        otherwise = (
            "Add --zeros-missing if zeros stand for gaps, --allow-fractional if these are counts, "
            "or --kind fitted for the low-rank part."
        )
        raise DataError(
            f"{matrix.name} holds neither raw counts to denoise nor missing values to fill. "
            f"{where_counts_are(matrix) or otherwise}"
        )
    log.info("The values are not complete raw counts, so imputing them with weighted SVD.")
    suited = {
        name: getattr(FOR_IMPUTATION, name) for name in ("noise", "transform") if name not in settings.given
    }
    if settings.sigma2 != "auto":
        suited.pop("noise", None)
    return "wsvd", amended(settings, suited)


def _fit_or_load(job: Job, plan: _Plan) -> tuple[Fitted, dict[Slot, Any]]:
    matrix, settings = plan.matrix, plan.settings
    if plan.record is None:
        return fit_model(job, matrix, settings, plan.model)
    fit = slots.load_fit(job.dataset, settings.key_added)
    if plan.model == "poisson":
        require_counts(matrix, settings.allow_fractional)
        design, _ = build_design(job.dataset, settings, matrix.stats.cell_total > 0, plan.record["levels"])
        return Fitted(fit, matrix, design), {}
    if plan.record["raw_counts"] and not matrix.stats.is_counts:
        raise DataError(
            f"{matrix.name} held raw counts when it was fitted, and no longer does. Fit it again."
        )
    if isinstance(settings.se, str) and not Path(settings.se).exists():
        raise DataError(f"The fit took its standard errors from {settings.se}. Give them again with --se.")
    return Fitted(fit, matrix, errors=open_standard_errors(job, settings)), {}


def _predict(job: Job, plan: _Plan, fitted: Fitted, sd: bool) -> Iterator[dict[str, Array]]:
    with stage("imputing"):  # the gene side; the rows are computed as they are written
        return fitted.predict(job.runner, plan.settings.kind, plan.genes, plan.settings.log_normalize, sd)


def _part(name: str, chunks: Iterable[dict[str, Array]]) -> Iterator[Array]:
    return (chunk[name] for chunk in chunks)


def _sparse_layers(
    plan: _Plan, genes: Array, layers: dict[str, str], chunks: Iterator[dict[str, Array]]
) -> dict[Slot, Any]:
    """Layers that store the chosen genes' columns and nothing else."""
    shape = plan.matrix.dataset.shape
    dense = {part: np.empty((shape[0], len(genes)), plan.dtype) for part in layers}
    with stage("imputing"):
        LayerStream(plan.parts, plan.dtype, chunks).pour(dense)
    columns, offsets = np.tile(genes.astype(np.int32), shape[0]), np.arange(shape[0] + 1) * len(genes)
    return {
        ("layers", name): sparse.csr_matrix((dense[part].ravel(), columns.copy(), offsets), shape)
        for part, name in layers.items()
    }
