"""`.raw`, cut down to the genes of X."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, RowSource, as_sparse, block_spans
from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import Categories, Dataset
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.sources import select_columns

type Columns = Mapping[str, Callable[[], Array | Categories]]

_REMEDY = "Save adata.raw.to_adata() as a file of its own and use that."


def raw_matrix(dataset: Dataset, raw: RowSource, raw_genes: Array, raw_var: Columns) -> RowSource:
    """The column of `raw` for each of the data set's genes.

    Where a name is repeated, the IDs decide, and then which cells the gene was seen in.
    """
    genes = dataset.labels("var")
    if np.array_equal(raw_genes, genes):
        return raw
    places = defaultdict(list)
    for column, gene in enumerate(raw_genes):
        places[gene].append(column)
    if absent := [gene for gene in genes if gene not in places]:
        raise DataError(
            f".raw in {dataset.name} lacks {len(absent):,} of the {len(genes):,} genes, "
            f"such as {quoted(absent[0])}. {_REMEDY}"
        )
    choices = [places[gene] for gene in genes]
    for narrow in (
        lambda: _by_annotation(dataset, raw_var, choices),
        lambda: _by_cells(dataset, raw, choices),
    ):
        if _undecided(choices):
            narrow()
    _by_order(dataset, choices)
    return select_columns(raw, np.array([columns[0] for columns in choices]))


def _undecided(choices: list[list[int]]) -> list[int]:
    return [gene for gene, columns in enumerate(choices) if len(columns) > 1]


def _by_annotation(dataset: Dataset, raw_var: Columns, choices: list[list[int]]) -> None:
    for name in [name for name in dataset.keys("var") if name in raw_var]:
        own, other = dataset.column("var", name), raw_var[name]()
        if isinstance(own, Categories) and isinstance(other, Categories):  # numbers may have been recomputed
            ours, theirs = own.text(), other.text()
            for gene in _undecided(choices):
                choices[gene] = [at for at in choices[gene] if theirs[at] == ours[gene]] or choices[gene]


def _by_cells(dataset: Dataset, raw: RowSource, choices: list[list[int]]) -> None:
    """Normalising, logging and scaling all leave the cells with no count at a gene's lowest value."""
    if not dataset.has_x:
        return
    genes = _undecided(choices)
    ours = _reader(dataset.matrix(), genes)
    theirs = _reader(raw, sorted({at for gene in genes for at in choices[gene]}))
    for gene in genes:
        seen = _above_lowest(ours(gene))
        matching = [at for at in choices[gene] if np.array_equal(_above_lowest(theirs(at)), seen)]
        matching = [at for at in matching if np.array_equal(theirs(at), ours(gene))] or matching
        same = all(np.array_equal(theirs(at), theirs(matching[0])) for at in matching[1:])
        choices[gene] = (matching[:1] if same else matching) or choices[gene]


def _by_order(dataset: Dataset, choices: list[list[int]]) -> None:
    """Where X kept every gene of a name, they pair off in order."""
    rivals = {gene: tuple(choices[gene]) for gene in _undecided(choices)}
    kept, taken = Counter(rivals.values()), Counter[tuple[int, ...]]()
    for gene, columns in rivals.items():
        if kept[columns] != len(columns):
            raise DataError(
                f".raw in {dataset.name} has {len(columns)} genes called "
                f"{quoted(dataset.labels('var')[gene])}, and nothing shows which of them X kept. {_REMEDY}"
            )
        choices[gene] = [columns[taken[columns]]]
        taken[columns] += 1


def _reader(source: RowSource, columns: list[int]) -> Callable[[int], Array]:
    """Read these columns in one pass, and give any of them on request."""
    blocks = [as_sparse(source.read(*span)[:, columns]) for span in block_spans(source)]
    held, place = sparse.vstack(blocks).tocsc(), {column: at for at, column in enumerate(columns)}
    return lambda column: held[:, [place[column]]].toarray().ravel()


def _above_lowest(values: Array) -> Array:
    return values > values.min()
