"""Run a task from one file to another."""

from pathlib import Path

from wsvd_cli.api.job import Settings, Task, open_job
from wsvd_cli.errors import UsageError
from wsvd_cli.events import stage
from wsvd_cli.io.write.atomic import check_output
from wsvd_cli.io.write.output import write_h5ad
from wsvd_cli.settings.commands import Impute

_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


def annotate_file(task: Task[Settings], source: Path, output: Path, settings: Settings) -> None:
    """Write all that `source` holds, and the task's results, as h5ad."""
    check_destination(output, ".h5ad")
    with open_job(source, settings, output) as job:
        annotations = task(job, settings)
        with stage("writing"):
            write_h5ad(job.dataset, annotations, output)


def impute_file(source: Path, output: Path, settings: Impute) -> None:
    """Impute into an h5ad file or a table, as the name of `output` says."""
    from wsvd_cli.api import imputing

    check_destination(output, ".h5ad", *_TABLES)
    if not output.name.lower().endswith(_TABLES):
        annotate_file(imputing.impute, source, output, settings)
        return
    with open_job(source, settings, output) as job:
        imputing.impute_to_table(job, settings, output)


def check_destination(output: Path, *endings: str) -> None:
    """Refuse an output whose name promises another format, or that could not be written."""
    if not output.name.lower().endswith(endings):
        raise UsageError(f"The output must be named with {' or '.join(endings)} at the end, not {output}.")
    check_output(output)
