"""The settings of each command: name, type, default, help text and the section of `--help`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from wsvd_cli.settings import values
from wsvd_cli.settings.values import AMOUNT, SWITCH, Kind, choice, either, text, whole

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client

MODEL, DESIGN, SOLVER, INPUT, OUTPUT, RUNNING = SECTIONS = (
    "Model",
    "Batches and covariates",
    "Solver",
    "Input",
    "Output",
    "Running",
)
PYTHON_ONLY = "Python"


@dataclass(frozen=True)
class About:
    """What a dataclass field does not say about a setting."""

    kind: Kind
    section: str
    help: str
    short: str | None = None


def setting(*, default: Any, kind: Kind, section: str, help: str, short: str | None = None) -> Any:
    """A field that serves as a flag, a config key and a keyword."""
    return field(default=default, metadata={"about": About(kind, section, help, short)})


@dataclass(kw_only=True)
class Common:
    """What every command takes."""

    threads: int | None = setting(
        default=None,
        kind=whole(1),
        section=RUNNING,
        help="The most threads to use. Default: the cores that this process may use.",
    )
    memory: int | str | None = setting(
        default=None,
        kind=values.SIZE,
        section=RUNNING,
        help="The most memory to use, such as 2GB; larger data is streamed from disk. "
        "Default: what the machine, container or scheduler allows.",
    )
    scratch: Path | str | None = setting(
        default=None,
        kind=values.path("DIR"),
        section=RUNNING,
        help="The folder for temporary copies of data that is streamed. Default: that of the output.",
    )
    config: Path | str | None = setting(
        default=None,
        kind=values.path("FILE.toml"),
        section=RUNNING,
        help="Take settings from this file. Those given directly come first.",
    )
    log: Path | str | None = setting(
        default=None,
        kind=values.path("FILE.json"),
        section=RUNNING,
        help="Write a record of versions, settings, input, iterations, timings and peak memory.",
    )
    quiet: bool = setting(default=False, kind=SWITCH, section=RUNNING, help="Show only warnings and errors.")
    given: frozenset[str] = field(default=frozenset(), init=False)  # the settings not left to their defaults


@dataclass(kw_only=True)
class CellMetadata:
    """What every command that reads cells takes."""

    obs: Path | str | None = setting(
        default=None,
        kind=values.path("FILE"),
        section=INPUT,
        help="A table of cell metadata, joined to obs by cell name.",
    )


@dataclass(kw_only=True)
class Annotating(CellMetadata, Common):
    """What the commands that read a matrix and add to it take."""

    layer: str | None = setting(
        default=None, kind=text("NAME"), section=INPUT, help="Use this layer in place of X; raw is .raw."
    )
    cells_in: Literal["rows", "columns"] | None = setting(
        default=None,
        kind=choice("rows", "columns"),
        section=INPUT,
        help="Where the cells are in a table or mtx file. Default: as its labels show.",
    )
    columns: str | None = setting(
        default=None,
        kind=text("PATTERN"),
        section=INPUT,
        help="A table's columns of measurements, such as 'iBAQ *'. Default: as the file shows.",
    )
    genome: str | None = setting(
        default=None,
        kind=text("NAME"),
        section=INPUT,
        help="The genome to read from a 10x file with several.",
    )
    cell_labels: Path | str | None = setting(
        default=None, kind=values.path("FILE"), section=INPUT, help="The file that names an mtx file's cells."
    )
    gene_labels: Path | str | None = setting(
        default=None, kind=values.path("FILE"), section=INPUT, help="The file that names an mtx file's genes."
    )
    key_added: str | None = setting(
        default=None,
        kind=values.KEY,
        section=OUTPUT,
        help="Write under this name in place of X_pca, PCs and pca, so that several fits can share a file.",
    )
    scheduler: str | Client | None = setting(
        default=None, kind=values.SCHEDULER, section=RUNNING, help="Run on this Dask cluster."
    )
    copy: bool = setting(
        default=False,
        kind=SWITCH,
        section=PYTHON_ONLY,
        help="Return an annotated copy and leave adata alone.",
    )


@dataclass(kw_only=True)
class Fitting(Annotating):
    """What all three models take."""

    rank: int | Literal["auto"] = setting(
        default="auto",
        kind=either(whole(1), "auto"),
        section=MODEL,
        short="-k",
        help="The number of components. auto keeps those that the data support, 2 to 50.",
    )
    genes: int | Literal["all", "auto"] = setting(
        default="auto",
        kind=either(whole(1), "all", "auto"),
        section=MODEL,
        help="How many of the most variable genes to fit, when the values are counts.",
    )
    max_iter: int = setting(default=200, kind=whole(1), section=SOLVER, help="The most iterations to run.")
    tol: float = setting(
        default=0.005,
        kind=AMOUNT,
        section=SOLVER,
        help="Stop when an iteration changes the scores by less than this fraction, twice running.",
    )
    seed: int = setting(default=0, kind=whole(0), section=SOLVER, help="The seed of the random start.")


@dataclass(kw_only=True)
class Samples:
    """A study, in place of one input."""

    samples: Path | str | Sequence[Any] | Mapping[str, Any] | None = setting(
        default=None,
        kind=values.SAMPLES,
        section=INPUT,
        help="Fit together the samples in this table, which has the columns sample and path.",
    )


@dataclass(kw_only=True)
class Normalizing:
    """What the commands that embed counts can do for the steps after them."""

    log_normalize: bool = setting(
        default=False,
        kind=SWITCH,
        section=OUTPUT,
        help="Log-normalise X, for marker tests and plots, and keep the counts in the layer counts.",
    )


@dataclass(kw_only=True)
class FittedLayer:
    """What only the commands that fit take."""

    write_fitted: bool = setting(
        default=False, kind=SWITCH, section=OUTPUT, help="Add the fitted values, as a dense layer."
    )


@dataclass(kw_only=True)
class Penalised:
    """The ridge penalty of the count model and weighted SVD."""

    penalty: float | Literal["auto"] = setting(
        default="auto",
        kind=either(AMOUNT, "auto"),
        section=MODEL,
        help="The ridge penalty on scores and loadings. auto estimates it by empirical Bayes.",
    )


@dataclass(kw_only=True)
class Batched:
    """What every model can be told of the cells' batches."""

    batch: Sequence[str] = setting(
        default=(),
        kind=values.names("COLUMN"),
        section=DESIGN,
        help="An obs column of batch labels, whose effects are to be removed. Several may be given.",
    )


@dataclass(kw_only=True)
class CountData(Batched):
    """What the count model needs to know about the cells."""

    size_factors: str | None = setting(
        default=None,
        kind=text("COLUMN"),
        section=DESIGN,
        help="The obs column with each cell's size factor, which then fixes its offset.",
    )
    covariate: Sequence[str] = setting(
        default=(),
        kind=values.names("COLUMN"),
        section=DESIGN,
        help="An obs column, numeric or categorical, to keep out of the scores. Several may be given.",
    )
    min_counts: float | Literal["auto"] = setting(
        default="auto",
        kind=either(AMOUNT, "auto"),
        section=INPUT,
        help="Leave out cells with fewer counts. auto leaves out the empty droplets of an unfiltered matrix.",
    )
    allow_fractional: bool = setting(
        default=False,
        kind=SWITCH,
        section=INPUT,
        help="Accept counts that are not whole, as left by ambient-RNA removal or multimapping.",
    )


@dataclass(kw_only=True)
class StandardErrors:
    """Where weighted SVD finds each entry's standard error."""

    se: Path | str | AnnData | None = setting(
        default=None,
        kind=values.data("FILE"),
        section=INPUT,
        help="A second matrix with the standard errors, matched by cell and gene names.",
    )
    se_layer: str | None = setting(
        default=None, kind=text("NAME"), section=INPUT, help="The layer with the standard errors."
    )


@dataclass(kw_only=True)
class FitChoice:
    """Which fit to read from a file."""

    key: str | None = setting(
        default=None,
        kind=values.KEY,
        section=INPUT,
        help="The fit to use, if the file holds several: the name that it was added under.",
    )


@dataclass(kw_only=True)
class CountModel(Penalised, CountData, Fitting):
    """What shapes a fit of the count model."""

    tol: float | Literal["auto"] = setting(  # type: ignore[assignment]
        default="auto",
        kind=either(AMOUNT, "auto"),
        section=SOLVER,
        help="Stop when an iteration changes the scores by less than this fraction, twice running. "
        "auto is 0.01, or with a fixed penalty 0.005 of the residuals. "
        "With auto, a fit of 25,000 cells or more learns from samples first, and stops sooner.",
    )
    dispersion: Literal["gene", "common", "none"] = setting(
        default="gene",
        kind=choice("gene", "common", "none"),
        section=MODEL,
        help="Variance beyond Poisson: one value for each gene, one for all, or none.",
    )
    cell_intercept: bool = setting(
        default=True,
        kind=SWITCH,
        section=MODEL,
        help="Estimate each cell's offset, or fix it at the log of its relative size.",
    )


@dataclass(kw_only=True)
class GaussianModel(Batched, Fitting):
    """What shapes a fit of either Gaussian model."""

    transform: Literal["auto", "log", "none"] = setting(
        default="auto",
        kind=choice("auto", "log", "none"),
        section=MODEL,
        help="log takes the logarithms of intensities, with 0 as missing, or of counts after normalising "
        "each cell's depth. auto does so if the values are intensities or raw counts.",
    )
    zeros_missing: bool = setting(default=False, kind=SWITCH, section=INPUT, help="Read zeros as missing.")
    cell_intercept: bool = setting(
        default=False,
        kind=SWITCH,
        section=MODEL,
        help="Estimate an offset for each cell, such as its loading.",
    )
    detection: bool = setting(
        default=True,
        kind=SWITCH,
        section=MODEL,
        help="Estimate how the chance of a gap depends on the value, or take all gaps as random.",
    )


@dataclass(kw_only=True)
class WeightedModel(StandardErrors, Penalised, GaussianModel):
    """What shapes a weighted SVD."""

    sigma2: float | Literal["auto"] = setting(
        default="auto",
        kind=either(AMOUNT, "auto"),
        section=MODEL,
        help="The noise variance beyond the standard errors. auto estimates it.",
    )
    noise: Literal["common", "gene"] = setting(
        default="common",
        kind=choice("common", "gene"),
        section=MODEL,
        help="Estimate one noise variance for all genes, or one for each.",
    )
    center: bool = setting(default=True, kind=SWITCH, section=MODEL, help="Fit a mean for each gene.")
    solver: Literal["als", "em"] = setting(
        default="als",
        kind=choice("als", "em"),
        section=SOLVER,
        help="Alternating least squares, or the original EM iteration, which is far slower.",
    )


@dataclass(kw_only=True)
class Imputing:
    """What `impute` takes beside the settings of a fit."""

    model: Literal["auto", "poisson", "wsvd", "ppca"] = setting(
        default="auto",
        kind=choice("auto", "poisson", "wsvd", "ppca"),
        section=MODEL,
        help="auto uses the fit that the input holds. Without one it fits poisson to counts, "
        "and to other values wsvd with a noise variance for each gene.",
    )
    kind: Literal["posterior", "fitted"] = setting(
        default="posterior",
        kind=choice("posterior", "fitted"),
        section=OUTPUT,
        help="posterior denoises counts, or fills gaps and keeps observed values. "
        "fitted is the smooth low-rank part alone.",
    )
    log_normalize: bool = setting(
        default=False,
        kind=SWITCH,
        section=OUTPUT,
        help="Give denoised counts depth-normalised and logged, as scanpy's plots expect.",
    )
    corrected: bool = setting(
        default=False,
        kind=SWITCH,
        section=OUTPUT,
        help="Give denoised counts without the effects of batches and covariates.",
    )
    sd: bool = setting(default=False, kind=SWITCH, section=OUTPUT, help="Add posterior standard deviations.")
    only: Sequence[str] = setting(
        default=(),
        kind=values.names("GENES"),
        section=OUTPUT,
        help="Impute these genes alone: names or IDs separated by commas, or a file with one on each line.",
    )


@dataclass(kw_only=True)
class PoissonFit(FittedLayer, Normalizing, Samples, CountModel):
    """The settings of `poisson-fit`."""


@dataclass(kw_only=True)
class WeightedFit(FittedLayer, Samples, WeightedModel):
    """The settings of `fit`."""


@dataclass(kw_only=True)
class Ppca(FittedLayer, Samples, GaussianModel):
    """The settings of `ppca`."""


@dataclass(kw_only=True)
class Impute(CountModel, WeightedModel, Imputing):
    """The settings of `impute`."""

    cell_intercept: bool = setting(
        default=True,
        kind=SWITCH,
        section=MODEL,
        help="Estimate each cell's offset. Default: for counts, and for other values if no model is named "
        "and the cells differ in their overall level.",
    )


@dataclass
class Project(FitChoice, Normalizing, StandardErrors, CountData, Annotating):
    """The settings of `project`. Columns and layers that are not named are those of the reference."""

    reference: Path | str | AnnData | None = setting(
        default=None, kind=values.data("FITTED.h5ad"), section=MODEL, help="The fitted data. Required."
    )
    labels: str | None = setting(
        default=None,
        kind=values.text("COLUMN"),
        section=MODEL,
        help="The reference's obs column of labels to transfer, each with the chance that it is right.",
    )


@dataclass(kw_only=True)
class Report(FitChoice, CellMetadata, Common):
    """The settings of `report`."""

    color: Sequence[str] = setting(
        default=(),
        kind=values.names("COLUMN"),
        section=OUTPUT,
        help="An obs column to colour a map of the cells by. Several may be given.",
    )


@dataclass(kw_only=True)
class Export(FitChoice, Common):
    """The settings of `export`."""
