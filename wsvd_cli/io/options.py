"""What a reader is told about how to take the file."""

from dataclasses import dataclass
from pathlib import Path

from wsvd_cli.io.dataset import Orientation


@dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file may leave open. None means that the file decides."""

    cells_in: Orientation | None = None
    genome: str | None = None
    cell_labels: Path | None = None
    gene_labels: Path | None = None
