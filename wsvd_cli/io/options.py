"""What a reader is told about how to take the file."""

from dataclasses import dataclass
from pathlib import Path

from wsvd_cli.errors import UsageError
from wsvd_cli.io.dataset import Orientation


class UnsuitedOption(UsageError):
    """Some of the `ReadOptions` mean nothing for an input's format."""

    def __init__(self, message: str, *options: str) -> None:
        super().__init__(message)
        self.options = options


@dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file may leave open. None means that the file decides."""

    cells_in: Orientation | None = None
    columns: str | None = None
    genome: str | None = None
    cell_labels: Path | None = None
    gene_labels: Path | None = None

    def refuse_columns(self, name: object) -> None:
        """For any input but a table."""
        if self.columns is not None:
            raise UnsuitedOption(
                f"--columns chooses among the columns of a table. Leave it out for {name}.", "columns"
            )
