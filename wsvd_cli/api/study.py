"""Several samples as a command's input."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

from wsvd_cli.errors import UsageError
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import Annotations, Dataset
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.study.dataset import Study, samples_of
from wsvd_cli.io.study.opening import Gaps, open_study
from wsvd_cli.io.study.sheet import Sheet, list_samples, read_sheet
from wsvd_cli.io.workspace import Workspace
from wsvd_cli.io.write.output import write_h5ad
from wsvd_cli.settings.commands import Annotating, GaussianModel, Samples

if TYPE_CHECKING:
    from anndata import AnnData


def chosen_input(inputs: Sequence[Path], settings: Samples) -> Path | Sheet:
    """The one input, or else the samples, once each is seen to exist."""
    if inputs and settings.samples is not None:
        raise UsageError("Give either INPUT or --samples, not both.")
    if (samples := settings.samples) is not None:
        return read_sheet(samples) if isinstance(samples, Path) else list_samples(cast(Any, samples))
    if not inputs:
        raise UsageError("Give an INPUT, or several, or a sample sheet with --samples.")
    return inputs[0] if len(inputs) == 1 else list_samples(inputs)


def open_samples(sheet: Sheet, settings: Annotating, options: ReadOptions, workspace: Workspace) -> Study:
    gaps: Gaps = "never"
    if isinstance(settings, GaussianModel):
        gaps = "always" if settings.zeros_missing or getattr(settings, "se_layer", None) else "auto"
    return open_study(sheet, options, workspace, settings.layer, gaps)


def as_anndata(study: Dataset, annotations: Annotations, scratch: Path | str | None) -> AnnData:
    """What the command would write."""
    from anndata import read_h5ad

    with TemporaryDirectory(dir=scratch) as folder, stage("writing"):
        write_h5ad(study, annotations, path := Path(folder) / "study.h5ad")
        return read_h5ad(path)


def mention_uncorrected(dataset: Dataset, settings: Annotating) -> None:
    samples = samples_of(dataset)
    if getattr(settings, "batch", None) == () and samples and (count := len(set(samples.codes.tolist()))) > 1:
        log.info(f"The {count:,} samples are not corrected for batch. To integrate them, add --batch sample.")
