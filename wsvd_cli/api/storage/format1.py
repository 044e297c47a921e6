"""Read the fits that version 0.1.1 stored.

They kept their factors in X_pca, and no sums over the whole fit. Those are taken from the cells and genes
that are there, so values can still change on a subset. Their design is read again from obs.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from wsvd_cli.api.storage.encoding import as_array, scalar
from wsvd_cli.api.storage.slots import COLUMNS, Slots, holds
from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Axis, Dataset, Slot
from wsvd_cli.models.design import Design
from wsvd_cli.models.result import Fit, Result

_COLUMNS: dict[str, Axis] = {
    "gene_intercept": "var",
    "gene_sigma2": "var",
    "genes_used": "var",
    "cell_intercept": "obs",
    "cells_used": "obs",
}


def own_slots(record: dict[str, Any], slots: Slots) -> list[Slot]:
    """The columns that such a fit may have, and its arrays."""
    columns: list[Slot] = [(axis, slots.named(COLUMNS[name])) for name, axis in _COLUMNS.items()]
    return columns + [("varm", slots.named(name)) for name in record.get("per_gene", {})]


def is_whole(dataset: Dataset, slots: Slots, record: dict[str, Any]) -> bool:
    """Whether nothing that can be noticed has been cut down or overwritten."""
    optional = {("var", slots.named("sigma2")), ("obs", slots.named("intercept"))}
    needed = {slots.embeddings[0], slots.axes[0], slots.pca, *own_slots(record, slots)} - optional
    if not {"model", "params", "objective", "state"} <= record.keys():
        return False
    if not all(holds(dataset, slot) for slot in needed):
        return False
    pca = dataset.get(slots.pca)
    if "variance" not in pca or (slots.key is None and "model" not in pca.get("params", {})):
        return False
    return np.shape(dataset.get(slots.embeddings[0]))[1:] == (np.size(pca["variance"]),)


def read_result(dataset: Dataset, slots: Slots, record: dict[str, Any]) -> Result:
    """The scores and loadings serve as both the embedding and the factors."""
    pca, state = dataset.get(slots.pca), record["state"]
    scores, axes = (
        as_array(dataset.get(slots.embeddings[0]), "float32"),
        np.asarray(dataset.get(slots.axes[0])),
    )
    columns: dict[str, Any] = {
        name: dataset.column(axis, slots.named(COLUMNS[name]))
        for name, axis in _COLUMNS.items()
        if holds(dataset, (axis, slots.named(COLUMNS[name])))
    }
    objective, sigma2 = (_numbers(record[name]).tolist() for name in ("objective", "sigma2"))
    return Result(
        factors=scores,
        embedding=scores,
        loadings=axes,
        axes=axes,
        variance=_numbers(pca["variance"]),
        variance_ratio=_numbers(pca["variance_ratio"]),
        trace=Trace(objective, sigma2, scalar(bool, record["converged"])),
        of_counts=record["model"] == "poisson" or state.get("transform") == "log",
        left_out={reason: scalar(int, count) for reason, count in state.get("left_out", {}).items()},
        **columns,
    )


def read_fit(dataset: Dataset, slots: Slots, record: dict[str, Any]) -> Fit[Any]:
    """Its design holds only the covariates' levels."""
    result = read_result(dataset, slots, record)
    state = dict(record["state"])
    for name, dimensions in record["per_gene"].items():
        array = np.asarray(dataset.get(("varm", slots.named(name))))
        state[name] = array[:, 0] if dimensions == 1 else array
    to_embedding = _numbers(state["to_scores"]).reshape(result.rank, result.rank)
    upgrade = _count_state if record["model"] == "poisson" else _gaussian_state
    upgraded = upgrade(result, state, to_embedding)
    n_covariates, levels = np.size(record["params"].get("covariate", [])), record.get("levels", {})
    return Fit(
        **vars(result),
        n_cells=int(result.cells_used.sum()),
        n_genes=int(result.genes_used.sum()),
        design=Design(
            covariate_levels=tuple(as_array(levels.get(str(at), []), "str") for at in range(n_covariates))
        ),
        state=upgraded,
    )


def _count_state(result: Result, state: dict[str, Any], to_embedding: Array) -> Any:
    """Also turns the factors and loadings of `result` back to the axes of their priors."""
    from wsvd_cli.models.counts.design import Coding
    from wsvd_cli.models.counts.state import State, cell_information

    vanished = np.abs(to_embedding).max() < 1e-15  # as for a constant matrix; the inverse would overflow
    result.factors = result.embedding @ np.linalg.pinv(to_embedding * (not vanished), 1e-6).astype(np.float32)
    result.loadings = result.axes @ to_embedding.T
    used, factors = result.genes_used, result.factors[result.cells_used]
    sigma2 = np.exp(state["log_sigma2_centre"]) if result.gene_sigma2 is None else result.gene_sigma2[used]
    coding = Coding(
        state["mean_size"],
        as_array(state.get("batch_levels", []), "str"),
        _numbers(state.get("covariate_mean", [])),
        _numbers(state.get("covariate_scale", [])),
    )
    return _filled(
        State,
        state,
        coding=coding,
        factor_covariance=state.get("score_covariance"),
        left_out=None,
        to_embedding=to_embedding,
        mean_total=state["mean"].sum(),
        factor_squares=np.vecdot(factors.T, factors.T),
        information=cell_information(result.gene_intercept[used], result.loadings[used], sigma2),
    )


def _gaussian_state(result: Result, state: dict[str, Any], to_embedding: Array) -> Any:
    from wsvd_cli.models.gaussian.state import State

    if "covariance_row" in state:
        state["covariance_row"] = as_array(state["covariance_row"], "int64")
    return _filled(State, state, to_embedding=to_embedding)


def _filled(kind: Any, state: dict[str, Any], **others: Any) -> Any:
    """A state from the fields that have kept their names, and `others`."""
    kept = {field.name: state[field.name] for field in fields(kind) if field.name in state}
    for name in kept.keys() & {"cell_ridge", "factor_scale", "centre", "gamma"}:  # of one item, R has scalars
        kept[name] = _numbers(kept[name])
    return kind(**kept | others)


def _numbers(stored: Any) -> Array:
    return as_array(stored, "float64")
