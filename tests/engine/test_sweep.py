import numpy as np

from tests.engine.block_functions import as_given
from wsvd_cli.engine.source import MemorySource
from wsvd_cli.engine.sweep import SomeRows


def added_up(runner, parts):
    """The total of a sweep whose four blocks return `parts`."""
    blocks = runner.load([MemorySource(np.zeros(4096))], as_given)
    return runner.sweep(blocks, lambda _, part, __: (None, {"sum": part}), state=parts)[1]["sum"]


def test_sums_are_added_in_block_order(runner):
    assert added_up(runner, [1e17, 1.0, -1e17, 2.0]) == 2


def test_sums_are_kept_in_double_precision_and_leave_their_parts_alone(runner):
    parts = [np.float32([value]) for value in (1e9, 1, 1, 1)]
    assert added_up(runner, parts).tolist() == [1e9 + 3]
    assert added_up(runner, [np.ones(1)] * 4) == 4


def test_sums_of_a_few_rows_make_a_whole_array(runner):
    parts = [SomeRows(4, np.array(rows), np.full((len(rows), 1), 2.0)) for rows in ([0, 2], [2], [], [3, 2])]
    assert added_up(runner, parts).tolist() == [[2], [0], [6], [2]]
