"""The commands. Each imports what it needs only when it runs, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated, cast

import typer

from wsvd_cli.cli.binding import command
from wsvd_cli.settings.commands import Export, Impute, PoissonFit, Ppca, Project, Report, WeightedFit
from wsvd_cli.version import __version__

_MATRIX = "INPUT: An h5ad, zarr, h5mu, loom or 10x h5 file, an mtx folder, or a table."
_SAMPLES = "INPUT...: An h5ad, zarr or 10x h5 file, an mtx folder, or a table. Several are fitted together."
_FITTED = "FITTED.h5ad: The output of poisson-fit, fit, ppca, impute or project."
_ANNOTATED = "OUT.h5ad: Where to write the input with the results added."

app = typer.Typer(
    help="Low-rank models of single-cell matrices, in place of normalise, log and PCA.",
    epilog="Start with: wsvd poisson-fit counts.h5ad -o fitted.h5ad",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@command(
    app, PoissonFit, reads=_SAMPLES, writes=_ANNOTATED, example="wsvd poisson-fit counts.h5ad -o fitted.h5ad"
)
def poisson_fit(inputs: list[Path], output: Path, settings: PoissonFit) -> None:
    """Embed raw counts with a low-rank count model.

    Takes the place of normalise, log, variable genes, scale and PCA. The scores go in obsm["X_pca"].
    """
    from wsvd_cli.api import files, fitting, study

    files.annotate_file(fitting.poisson_fit, study.chosen_input(inputs, settings), output, settings)


@command(
    app,
    WeightedFit,
    reads=_SAMPLES,
    writes=_ANNOTATED,
    example="wsvd fit effects.csv --se effects_se.csv -o fitted.h5ad",
)
def fit(inputs: list[Path], output: Path, settings: WeightedFit) -> None:
    """Weighted SVD of values with known standard errors.

    An infinite or empty standard error marks a missing value. With none given, this is softImpute.
    """
    from wsvd_cli.api import files, fitting, study

    files.annotate_file(fitting.weighted_fit, study.chosen_input(inputs, settings), output, settings)


@command(app, Ppca, reads=_SAMPLES, writes=_ANNOTATED, example="wsvd ppca proteins.csv -k 5 -o fitted.h5ad")
def ppca(inputs: list[Path], output: Path, settings: Ppca) -> None:
    """Probabilistic PCA of values that may be missing."""
    from wsvd_cli.api import files, fitting, study

    files.annotate_file(fitting.ppca, study.chosen_input(inputs, settings), output, settings)


@command(
    app,
    Impute,
    reads=_MATRIX,
    writes="OUT: An h5ad file, which gains the layer imputed, or a .csv or .tsv table, gzipped or not.",
    example="wsvd impute proteins.csv --sd -o filled.csv",
)
def impute(source: Path, output: Path, settings: Impute) -> None:
    """Denoise counts, or fill in missing values.

    Uses the fit that the input holds. Without one, or to change some of its settings, fits first.
    """
    from wsvd_cli.api import files

    files.impute_file(source, output, settings)


@command(
    app,
    Project,
    reads=_MATRIX,
    writes=_ANNOTATED,
    example="wsvd project new.h5ad --reference fitted.h5ad -o projected.h5ad",
)
def project(source: Path, output: Path, settings: Project) -> None:
    """Score new cells against a fitted reference.

    Genes are matched by name or ID. Columns and layers that are not named are those of the reference.
    """
    from wsvd_cli.api import files, projecting

    files.annotate_file(projecting.project, source, output, settings)


@command(
    app,
    Report,
    reads=_FITTED,
    writes="REPORT.html: Where to write the page, which needs no other file.",
    example="wsvd report fitted.h5ad --color label -o report.html",
)
def report(source: Path, output: Path, settings: Report) -> None:
    """Checks and plots to judge a fit by, as one HTML page.

    Each check passes, warns or fails. With --log the verdicts are in the JSON too.
    """
    from wsvd_cli.api import files, job
    from wsvd_cli.report import write_report

    files.check_destination(output, ".html", ".htm")
    threads, memory = settings.threads, cast(int | None, settings.memory)
    with job.open_data(source, settings, output, as_input=True) as dataset:
        write_report(dataset, output, settings.color, settings.key, threads=threads, memory=memory)


@command(
    app,
    Export,
    reads=_FITTED,
    writes="DIR: The folder for the tables. It is made if need be.",
    example="wsvd export fitted.h5ad -o tables",
)
def export(source: Path, output: Path, settings: Export) -> None:
    """Scores, loadings and traces as CSV."""
    from wsvd_cli.api import exporting, job

    with job.open_data(source, settings, output) as dataset:
        exporting.export(dataset, output, settings.key)


@app.command("compile", epilog="Example: wsvd compile")
def compile_kernels() -> None:
    """Compile the kernels now, as when building an image.

    Otherwise the first run of each command takes some seconds longer; in a read-only container, every run.
    """
    from wsvd_cli.cli.compiling import compile_everything

    compile_everything(app)
