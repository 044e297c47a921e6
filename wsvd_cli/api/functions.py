"""The Python functions. They import numpy and the models only when called."""

import inspect
import logging
import textwrap
from annotationlib import Format
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Protocol, cast

from wsvd_cli.errors import suggestion
from wsvd_cli.events import listening, log
from wsvd_cli.settings.commands import Annotating, Impute, PoissonFit, Ppca, Project, Samples, WeightedFit
from wsvd_cli.settings.resolve import declared, resolve, setting_names

if TYPE_CHECKING:
    from anndata import AnnData

    from wsvd_cli.api.job import Job, Task
    from wsvd_cli.io.dataset import Annotations

_RETURNS = """\
Returns
-------
None; with ``copy=True`` the annotated copy; with `samples` a new AnnData that holds them all.
Sets these, or with `key_added` slots named after it:
"""
_FIT_SLOTS = """\
``.obsm["X_pca"]``, and ``.obsm["pca"]`` for scanpy 2
    The embedding: float32, ordered by variance. It may be overwritten, as no model reads it back.
``.varm["PCs"]``, and ``.varm["pca"]`` for scanpy 2
    Orthonormal: which genes rise along each axis. Zero for genes left out.
``.obsm["wsvd_factors"]``, ``.varm["wsvd_loadings"]``
    The model's own, beside the rest of its state in ``wsvd_*``.
``.uns["pca"]``
    ``variance`` and ``variance_ratio`` of each component.
``.var["wsvd_intercept"]``, ``.obs["wsvd_intercept"]``
    Each gene's intercept or mean and, for the count model, each cell's offset.
``.var["wsvd_sigma2"]``
    Each gene's extra variance, where that is estimated for each gene.
``.var["wsvd_used"]``, ``.obs["wsvd_used"]``
    Which genes and cells were fitted.
``.uns["wsvd"]``
    ``model``, ``params``, ``converged``, ``n_iter``, and the traces ``objective`` and ``sigma2``."""
_FITTED_SLOT = """\
``.layers["wsvd_fitted"]``
    The fitted values, with ``write_fitted=True``."""
_MAPPED_SLOTS = """\
``.obs["wsvd_novelty"]``, ``.obs["wsvd_novel"]``
    How unlike the reference each cell is, and whether that is above 1.
``.obs["wsvd_label"]``, ``.obs["wsvd_label_confidence"]``
    With `labels`, the reference's label that suits each cell, and the chance that it is right."""
_NORMALIZED_SLOTS = """\
``.X``, ``.layers["counts"]``
    The log-normalised values and the counts, with ``log_normalize=True``."""
_IMPUTED_SLOTS = """\
``.layers["imputed"]``
    The imputed values: dense, or with `only` sparse, with those genes marked in ``.var["imputed"]``.
``.layers["imputed_sd"]``
    Their posterior standard deviations, with ``sd=True``.

Where there was no fit, also these; an embedding that is already there stays:
"""


class _Function[**Keywords](Protocol):
    def __call__(
        self, adata: AnnData | None = None, *_: Keywords.args, **keywords: Keywords.kwargs
    ) -> AnnData | None: ...


def _public[**Keywords, Settings: Annotating](
    command: Callable[Keywords, Settings], *written: str
) -> Callable[[Task[Settings]], _Function[Keywords]]:
    """Make a task into a function of an AnnData, whose keywords and their docs are those of `command`."""
    group = cast(type[Annotating], command)
    signature = _signature(group)

    def decorate(task: Any) -> Any:
        def function(*arguments: Any, **keywords: Any) -> AnnData | None:
            for name in keywords.keys() - signature.parameters.keys():
                raise TypeError(
                    f"{task.__name__}() has no keyword {name!r}. {suggestion(name, setting_names(group))}"
                )
            given = signature.bind(*arguments, **keywords).arguments
            adata = given.pop("adata", None)
            return _run(task, adata, resolve(group, given))

        function.__name__ = function.__qualname__ = task.__name__
        function.__doc__ = "\n".join(
            [inspect.cleandoc(task.__doc__), "", _parameters(group), _RETURNS, *written]
        )
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    return decorate


def _signature(group: type[Annotating]) -> inspect.Signature:
    adata = inspect.Parameter("adata", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation="AnnData")
    adata = adata.replace(default=None, annotation="AnnData | None") if issubclass(group, Samples) else adata
    parameters = inspect.signature(group, annotation_format=Format.STRING).parameters
    ordered = [parameters[field.name] for field, _ in declared(group)]
    return inspect.Signature([adata, *ordered], return_annotation="AnnData | None")


def _parameters(group: type[Annotating]) -> str:
    entries = [("adata", "Cells × genes: dense or sparse, in memory, backed or a view.")]
    entries += [(field.name, about.help) for field, about in declared(group)]
    lines = [f"{name}\n{textwrap.indent(textwrap.fill(text, 100), '    ')}" for name, text in entries]
    return "\n".join(["Parameters", "----------", *lines, ""])


def _run(task: Any, adata: Any, settings: Annotating) -> AnnData | None:
    from anndata import AnnData

    from wsvd_cli.api.guarding import guarding
    from wsvd_cli.api.job import open_job
    from wsvd_cli.api.record import recording
    from wsvd_cli.api.study import as_anndata, chosen_input
    from wsvd_cli.io.memory import MemoryDataset, copy_of

    is_study = isinstance(settings, Samples) and settings.samples is not None
    if is_study and adata is not None:
        raise TypeError(f"{task.__name__}() takes an AnnData or samples, not both.")
    if not is_study and not isinstance(adata, AnnData):
        raise TypeError(f"{task.__name__}() takes an AnnData first, not {type(adata).__name__}.")
    with ExitStack() as stack:
        if not log.hasHandlers():
            level = logging.WARNING if settings.quiet else logging.INFO
            stack.enter_context(listening(logging.StreamHandler(), level))
        stack.enter_context(guarding(settings))
        if settings.log:
            stack.enter_context(recording(task.__name__.replace("_", "-"), settings, None, None))
        if is_study:
            job = stack.enter_context(open_job(chosen_input([], cast(Samples, settings)), settings))
            return as_anndata(job.dataset, job.run(task, settings), settings.scratch)
        annotations = stack.enter_context(open_job(adata, settings)).run(task, settings)
        if settings.copy:
            adata = copy_of(adata)
        MemoryDataset(adata).annotate(annotations)
    return adata if settings.copy else None


@_public(PoissonFit, _FIT_SLOTS, _FITTED_SLOT, _NORMALIZED_SLOTS)
def poisson_fit(job: Job, settings: PoissonFit) -> Annotations:
    """Embed raw counts with a low-rank count model, in place of normalise, log, scale and PCA."""
    from wsvd_cli.api.fitting import poisson_fit

    return poisson_fit(job, settings)


@_public(WeightedFit, _FIT_SLOTS, _FITTED_SLOT)
def fit(job: Job, settings: WeightedFit) -> Annotations:
    """Weighted SVD of values that each have a known standard error, or are missing."""
    from wsvd_cli.api.fitting import weighted_fit

    return weighted_fit(job, settings)


@_public(Ppca, _FIT_SLOTS, _FITTED_SLOT)
def ppca(job: Job, settings: Ppca) -> Annotations:
    """Probabilistic PCA of values that may be missing."""
    from wsvd_cli.api.fitting import ppca

    return ppca(job, settings)


@_public(Impute, _IMPUTED_SLOTS, _FIT_SLOTS)
def impute(job: Job, settings: Impute) -> Annotations:
    """Denoise counts or fill in missing values. X is never changed.

    Uses the fit that `adata` holds. Without one, or to change some of its settings, fits first.
    """
    from wsvd_cli.api.imputing import impute

    return impute(job, settings)


@_public(Project, _FIT_SLOTS, _MAPPED_SLOTS, _NORMALIZED_SLOTS)
def project(job: Job, settings: Project) -> Annotations:
    """Score new cells against a fitted reference, matching genes by name or ID.

    Columns and layers that are not named are those that the reference was fitted with. The scores and
    offsets are the new cells' own, and all else that is set comes from the reference.
    """
    from wsvd_cli.api.projecting import project

    return project(job, settings)
