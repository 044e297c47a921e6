"""Entries in any order come back as sorted rows, however little memory there is."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from wsvd_cli.io.assembly import Assembler, Entries
from wsvd_cli.io.workspace import Workspace


@pytest.mark.parametrize("memory", [0, 2**30])
@pytest.mark.parametrize("order", ["cells", "genes", "none"])
def test_repeats_add_up_and_empty_cells_stay(order, memory, scratch, tiny_pieces):
    rng = np.random.default_rng(0)
    cells = rng.choice([*range(3, 20), *range(400, 420)], 900).astype(np.int32)
    genes, values = rng.integers(30, size=900, dtype=np.int32), rng.integers(1, 9, 900).astype(np.float32)
    expected = np.zeros((600, 33))
    np.add.at(expected, (cells, genes), values)
    ranked = np.argsort({"cells": cells, "genes": genes, "none": np.arange(900)}[order], kind="stable")
    workspace = Workspace(memory, scratch, threads=2)
    with workspace.cleanup:
        assembler = Assembler("a", workspace)
        for part in np.array_split(ranked, 30):
            assembler.add(Entries(cells[part], genes[part], values[part]))
        source = assembler.finish(expected.shape)
        assert source.on_disk == (memory == 0)
        rows = source.read(0, 600)
    assert_array_equal(rows.toarray(), expected)
    assert_array_equal(rows.indices, sparse.csr_array(expected).indices)
