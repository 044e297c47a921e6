"""The choice of one genome from a 10x matrix that holds several, in any format."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import UsageError
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Categories
from wsvd_cli.io.failures import listed
from wsvd_cli.io.parsed import Frame


def genes_of_genome(name: str, genes: Frame, genome: str | None) -> Array | None:
    """The features to keep, or None for all. Those of no genome, such as antibodies, always stay."""
    column = genes.columns.get("genome")
    genomes = [level for level in column.levels if level] if isinstance(column, Categories) else []
    check_genome(name, genome, genomes)
    if len(genomes) < 2 or not isinstance(column, Categories):
        return None
    if genome is None:
        log.warning(
            f"{name} has genes of {listed(genomes)} in one matrix, and all are read. "
            "To take one, give --genome."
        )
        return None
    return np.flatnonzero(np.isin(column.text(), [genome, ""]))


def check_genome(name: str, genome: str | None, genomes: list[str]) -> None:
    if genome is not None and genome not in genomes:
        raise UsageError(f"{name} has no genome {genome!r}. It holds: {listed(genomes) or 'none by name'}.")
