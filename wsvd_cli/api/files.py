"""Run a task from one file to another."""

from pathlib import Path

from wsvd_cli.api.job import Task, open_job
from wsvd_cli.errors import UsageError
from wsvd_cli.events import stage
from wsvd_cli.io.ledger import release_input, same_file
from wsvd_cli.io.reading import is_h5ad
from wsvd_cli.io.study.sheet import Sheet
from wsvd_cli.io.write.atomic import check_output
from wsvd_cli.io.write.output import sd_path, write_h5ad
from wsvd_cli.io.write.replacing import check_bare_table, check_unnamed_output, header_line, refuse_in_place
from wsvd_cli.settings.commands import Annotating, Impute

_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


def annotate_file[Settings: Annotating](
    task: Task[Settings], source: Path | Sheet, output: Path, settings: Settings
) -> None:
    """Write all that `source` holds, and the task's results, as h5ad."""
    if isinstance(source, Path) and same_file(source, output) and is_h5ad(source):
        release_input(source)
    check_destination(output, ".h5ad")
    with open_job(source, settings, output) as job:
        job.dataset.start_saving(output)
        annotations = job.run(task, settings)
        with stage("writing"):
            write_h5ad(job.dataset, annotations, output)


def impute_file(source: Path, output: Path, settings: Impute) -> None:
    """Impute into an h5ad file or a table, as the name of `output` says."""
    from wsvd_cli.api import imputing

    _check_ending(output, ".h5ad", *_TABLES)
    if not output.name.lower().endswith(_TABLES):
        annotate_file(imputing.impute, source, output, settings)
        return
    in_place = same_file(source, output) and source.name.lower().endswith(_TABLES)
    if in_place:
        if settings.only:
            refuse_in_place(output, "all that --only does not name")
        release_input(source)
    check_output(output)
    if settings.sd:  # an earlier run left the two tables with one header
        header = header_line(sd_path(output))
        check_unnamed_output(sd_path(output), bool(header) and header == header_line(output) and not in_place)
    with open_job(source, settings, output) as job:
        if in_place:
            check_bare_table(job.dataset, output)
        imputing.impute_to_table(job, settings, output)


def check_destination(output: Path, *endings: str) -> None:
    """Refuse an output whose name promises another format, or that could not be written."""
    _check_ending(output, *endings)
    check_output(output)


def _check_ending(output: Path, *endings: str) -> None:
    if not output.name.lower().endswith(endings):
        raise UsageError(f"The output must be named with {' or '.join(endings)} at the end, not {output}.")
