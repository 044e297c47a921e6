"""Turn obs columns into size factors, batches and covariates, and check them."""

from collections.abc import Sequence

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError, suggestion
from wsvd_cli.io.dataset import Categories, Dataset
from wsvd_cli.models.design import Batches, Design

MAX_COVARIATE_TERMS = 100
_UNEXPLAINED = 1e-8  # a covariate with less of its variance left than this is confounded


def build_design(
    dataset: Dataset,
    cells: Array,
    fitted: Design | None = None,
    batch: Sequence[str] = (),
    covariate: Sequence[str] = (),
    size_factors: str | None = None,
) -> Design:
    """The design from these columns, with covariates coded as in a `fitted` one.

    Without that the design is about to be fitted, and is checked for confounding among `cells`.
    """
    terms: list[Array] = []
    owners: list[str] = []
    levels: list[Array] = []
    for position, name in enumerate(covariate):
        column = _column(dataset, name, "--covariate")
        if fitted is not None:
            column = _as_fitted(dataset, name, column, fitted.covariate_levels[position])
        elif isinstance(column, Categories):
            column = _levels_in_use(column, cells)
        levels.append(np.array(column.levels if isinstance(column, Categories) else [], str))
        added = _terms(name, column, MAX_COVARIATE_TERMS - len(terms))
        terms += added
        owners += [name] * len(added)
    design = Design(
        batches=tuple(_batches(dataset, name) for name in batch),
        covariates=np.stack(terms, axis=1, dtype=np.float64) if terms else None,
        covariate_levels=tuple(levels),
        size_factors=_size_factors(dataset, size_factors, cells) if size_factors else None,
    )
    if fitted is None:
        _check_identifiable(design.batch, owners, design.covariates, cells)
    return design


def _column(dataset: Dataset, name: str, flag: str) -> Array | Categories:
    """An obs column that exists and has a value for every cell."""
    if name not in dataset.keys("obs"):
        raise DataError(
            f"{dataset.name} has no obs column {name!r} for {flag}. {suggestion(name, dataset.keys('obs'))}"
        )
    column = dataset.column("obs", name)
    missing = column.codes < 0 if isinstance(column, Categories) else ~np.isfinite(column)
    if missing.any():
        raise DataError(
            f"Column {name!r} of {dataset.name} is missing or infinite for {missing.sum():,} of the cells, "
            f"first {_cell(dataset, missing)}. Fill it in, or remove those cells."
        )
    return column


def _cell(dataset: Dataset, marked: Array) -> str:
    return repr(str(dataset.labels("obs")[marked.argmax()]))


def _size_factors(dataset: Dataset, name: str, has_counts: Array) -> Array:
    column = _column(dataset, name, "--size-factors")
    if isinstance(column, Categories):
        raise DataError(f"Column {name!r} of {dataset.name} holds text, but size factors must be numbers.")
    if (bad := (column <= 0) & has_counts).any():
        raise DataError(
            f"Column {name!r} of {dataset.name} is {column[bad.argmax()]:g} for cell {_cell(dataset, bad)}. "
            "Size factors must be positive, and not on the log scale."
        )
    return column.astype(np.float64)


def _batches(dataset: Dataset, name: str) -> Batches:
    column = _column(dataset, name, "--batch")
    if not isinstance(column, Categories) and np.any(column % 1):
        raise DataError(f"Column {name!r} holds measurements, not batch labels. Give it as --covariate.")
    labels = _levels_in_use(column, slice(None)) if isinstance(column, Categories) else as_labels(column)
    return Batches(name, labels.codes.astype(np.int32), labels.levels.astype(str))


def as_labels(column: Array) -> Categories:
    """Whole numbers or booleans as labels, spelled the same whatever their dtype."""
    levels, codes = np.unique(column, return_inverse=True)
    return Categories(codes, (levels if levels.dtype == bool else levels.astype(np.int64)).astype(str))


def _levels_in_use(column: Categories, cells: Array | slice) -> Categories:
    """Drop the levels that none of `cells` has, as subsetting leaves them. Other cells get any level."""
    in_use = np.bincount(column.codes[cells], minlength=len(column.levels)) > 0
    return Categories(np.maximum(np.cumsum(in_use) - 1, 0)[column.codes], column.levels[in_use])


def _as_fitted(dataset: Dataset, name: str, column: Array | Categories, levels: Array) -> Array | Categories:
    """A covariate with the type and levels that it had in the fit."""
    if isinstance(column, Categories) == (len(levels) == 0):
        was, now = ("numeric", "categorical") if len(levels) == 0 else ("categorical", "numeric")
        raise DataError(f"Column {name!r} of {dataset.name} is {now}, but was {was} in the fit. Convert it.")
    if not isinstance(column, Categories):
        return column
    position = {str(level): code for code, level in enumerate(levels)}
    codes = np.array([position.get(str(level), -1) for level in column.levels])[column.codes]
    if (unseen := codes < 0).any():
        raise DataError(
            f"Column {name!r} of {dataset.name} holds {str(column.levels[column.codes[unseen.argmax()]])!r}, "
            "which the fit never saw. Fit such a column as --batch, which allows new levels."
        )
    return Categories(codes, np.asarray(levels, str))


def _terms(name: str, column: Array | Categories, room: int) -> list[Array]:
    """A numeric covariate itself, or an indicator for each level after the first."""
    count = len(column.levels) - 1 if isinstance(column, Categories) else 1
    if count > room:
        raise DataError(
            f"Covariate {name!r} needs {count:,} terms, and all covariates together may have "
            f"{MAX_COVARIATE_TERMS}. Give a column with many levels as --batch."
        )
    if count < 1:
        raise _constant(name)
    if not isinstance(column, Categories):
        return [column]
    return [column.codes == code for code in range(1, count + 1)]


def _constant(name: str) -> DataError:
    return DataError(f"Covariate {name!r} is the same for every cell. Leave it out.")


def _check_identifiable(
    batch: Batches | None, owners: list[str], covariates: Array | None, cells: Array
) -> None:
    """Refuse a covariate term that is a linear function of the batches and the terms before it.

    Batches are projected out by subtracting their means, so the cost does not grow with their number.
    """
    if batch and len(batch.levels) > max(cells.size / 2, 2):
        raise DataError(
            f"Column {batch.name!r} has {len(batch.levels):,} labels for {cells.size:,} cells, so batches "
            "would explain nearly everything. Choose a column that groups the cells."
        )
    if covariates is None or not cells.any():
        return
    terms = covariates[cells]
    if (flat := np.ptp(terms, axis=0) == 0).any():
        raise _constant(owners[flat.argmax()])
    terms -= terms.mean(axis=0)
    terms /= np.linalg.norm(terms, axis=0)
    if found := _first_dependent(terms.T @ terms):
        raise _confounded([owners[term] for term in found])
    if batch:
        codes = batch.codes[cells]
        sizes = np.maximum(np.bincount(codes), 1)
        for term in terms.T:
            term -= (np.bincount(codes, term) / sizes)[codes]
        if found := _first_dependent(terms.T @ terms):
            raise _confounded([*(owners[term] for term in found), batch.name])


def _first_dependent(gram: Array) -> list[int]:
    """The first term that earlier ones determine, followed by those; empty if there is none."""
    for term in range(len(gram)):
        weights = np.linalg.solve(gram[:term, :term], gram[:term, term])
        if gram[term, term] - weights @ gram[:term, term] < _UNEXPLAINED:
            return [term, *np.flatnonzero(np.abs(weights) > np.sqrt(_UNEXPLAINED))]
    return []


def _confounded(columns: list[str]) -> DataError:
    first, *others = map(repr, dict.fromkeys(columns))
    rest = " and ".join(others) or "the batch, which is the same column"
    return DataError(
        f"Covariate {first} is confounded with {rest}, "
        f"so their effects cannot be told apart. Leave out --covariate {columns[0]}."
    )
