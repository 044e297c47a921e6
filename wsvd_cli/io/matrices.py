"""A dense, CSR or CSC matrix in a store, as rows of cells."""

from scipy import sparse

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import MemorySource, RowSource
from wsvd_cli.io.assembly import Assembler, even_spans, sorting_threads
from wsvd_cli.io.checks import damaged, value_type
from wsvd_cli.io.elements.layout import attribute, is_group, known_encoding
from wsvd_cli.io.elements.rows import StoredRows, StoredSparseRows, stored_sparse
from wsvd_cli.io.elements.store import Store
from wsvd_cli.io.workspace import Workspace


def stored_matrix(store: Store, key: str, shape: tuple[int, int], workspace: Workspace) -> RowSource:
    """The matrix at `key`, which must have that shape; in memory if it fits there."""
    name, node = f"{store.name} ({key})", store.root[key]
    layout = known_encoding(node) or "".join(attribute(node, "h5sparse_format"))
    claimed = node.attrs.get("shape", node.attrs.get("h5sparse_shape", ())) if is_group(node) else node.shape
    if tuple(claimed) != shape:
        found = " × ".join(f"{length:,}" for length in claimed) or "not stated"
        raise damaged(
            name, f"its shape is {found}, beside names for {shape[0]:,} cells and {shape[1]:,} genes"
        )
    if not is_group(node):
        dense = StoredRows(store, key, shape, shape[0] * shape[1], value_type(name, node.dtype))
        return dense.within(workspace.memory, workspace.threads)
    if layout.startswith("csr"):
        return stored_sparse(store, key, shape).within(workspace.memory, workspace.threads)
    if layout.startswith("csc"):
        return _transposed(stored_sparse(store, key, shape[::-1]), workspace)
    raise damaged(name, f"its encoding is {layout!r}, not dense, CSR or CSC")


def _transposed(by_gene: StoredSparseRows, workspace: Workspace) -> RowSource:
    n_genes, n_cells = by_gene.shape
    if 2 * by_gene.nbytes <= workspace.memory:
        return MemorySource(by_gene.read(0, n_genes, workspace.threads).T.tocsr())

    def turned(span: tuple[int, int]) -> sparse.csr_array:
        run = by_gene.read(*span).T.tocsr()
        run.resize(n_cells, n_genes)
        run.indices += span[0]
        return run

    assembler = Assembler(by_gene.store.name, workspace)
    spans = even_spans(by_gene.store.root[by_gene.key]["indptr"][1:], n_genes)
    for run in threaded(turned, spans, sorting_threads(workspace)):
        assembler.add_run(run)
    return assembler.finish((n_cells, n_genes))
