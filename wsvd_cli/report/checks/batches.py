"""Whether batches mix. Batches may differ in composition, so cells are compared within cell states."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Categories
from wsvd_cli.report.checks.verdict import LEAST_CELLS, TOO_FEW, Check, Scale
from wsvd_cli.report.evidence import Evidence
from wsvd_cli.report.neighbours import cell_states

MIXING = Scale("Mixing of batches", warn=0.6, fail=0.4)
LONE_STATES = Scale("States that only one batch has", warn=0.1, fail=0.5)

_LONE = 0.1  # a state is one batch's if it has less than this share of the others' cells that are due to it
_LEAST_DUE = 10  # cells, without which their absence could be chance
_NAMED = 3  # states in a finding


def check(evidence: Evidence) -> dict[str, Check]:
    """Each verdict is that of the batch column that does worst."""
    why = "The fit had no --batch, and no column named batch or sample has several groups."
    found = []
    if evidence.batches and len(evidence.drawn) < LEAST_CELLS:
        why = TOO_FEW
    elif evidence.batches:
        state = cell_states(evidence.points)
        found = [_check_column(evidence, name, batches, state) for name, batches in evidence.batches.items()]
    return {
        "batch_mixing": MIXING.worst([mixing for mixing, _ in found], why),
        "batch_states": LONE_STATES.worst([lone for _, lone in found], why),
    }


def _check_column(evidence: Evidence, name: str, batches: Categories, state: Array) -> tuple[Check, Check]:
    codes, batch = np.unique(batches.codes[evidence.drawn], return_inverse=True)
    table = np.zeros((state.max() + 1, len(codes)))
    np.add.at(table, (state, batch), 1)
    owner = lone_owners(table)
    value = mixing(evidence.neighbours, batch, state, table, owner >= 0)
    finding = f"Within cell states, neighbours from another {name!r} are {value:.0%} of what mixing gives."

    sizes = table.sum(axis=1) * (owner >= 0)
    lone = [each for each in np.argsort(-sizes, kind="stable") if sizes[each]]
    labels = Categories(codes, batches.levels).text()
    examples = "; ".join(
        f"{sizes[at] / len(state):.0%} in {labels[owner[at]]!r}, high in {evidence.markers(state == at)}"
        for at in lone[:_NAMED]
    )
    share = sizes.sum() / len(state)
    alone = f"{share:.0%} of the cells are in states that only one {name!r} has{': ' * bool(lone)}{examples}."
    advice = _advice(evidence, name)
    return MIXING.graded(value, finding, advice), LONE_STATES.graded(
        share, alone, f"If those genes mark kinds of cell that the other batches lack, all is well. {advice}"
    )


def lone_owners(table: Array) -> Array:
    """From the cells in each state and batch: the batch that has the state to itself, or −1."""
    sizes, largest = table.sum(axis=1), table.argmax(axis=1)
    due = sizes * (1 - table.sum(axis=0)[largest] / table.sum())
    return np.where((due >= _LEAST_DUE) & (sizes - table.max(axis=1) < _LONE * due), largest, -1)


def mixing(neighbours: Array, batch: Array, state: Array, table: Array, is_lone: Array) -> float:
    """Neighbours from other batches, over what each cell's state would give if its cells were shuffled.

    Where one batch has a state to itself, all the cells are the measure. So batches wholly apart score 0.
    """
    pool = np.where(is_lone[:, None], table.sum(axis=0), table)
    sizes = pool.sum(axis=1)[state]
    due = ((sizes - pool[state, batch]) / np.maximum(sizes - 1, 1)).sum()
    return float((batch[neighbours] != batch[:, None]).mean(axis=1).sum() / due) if due else 1.0


def _advice(evidence: Evidence, name: str) -> str:
    if evidence.stored.is_projection:
        return f"If {name!r} is technical, fit the reference with --batch, and project with this column."
    if name not in evidence.stored.params.get("batch", ()):
        return f"If {name!r} is technical, fit again with it as --batch."
    return "If the batches should hold the same kinds of cell, look for a failed sample, and fit without it."
