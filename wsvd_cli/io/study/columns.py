"""Columns of metadata from several tables, put together without losing any."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Categories
from wsvd_cli.io.study.records import Column, as_categories


def take(column: Column, rows: Array) -> Column:
    """Those rows of a column, and a missing value for -1."""
    absent = rows < 0
    if not absent.any():
        return (
            Categories(column.codes[rows], column.levels) if isinstance(column, Categories) else column[rows]
        )
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return np.where(absent, np.nan, column[rows])
    labels = as_labels(column)
    return Categories(np.where(absent, -1, labels.codes[rows].astype(np.int32)), labels.levels)


def as_labels(column: Column) -> Categories:
    """Any column as categories. A whole number is spelled the same whatever its type."""
    if isinstance(column, Categories):
        return column
    if column.dtype == object:
        return as_categories(column)
    values, codes = np.unique(column, return_inverse=True)
    levels = np.array([str(value).removesuffix(".0") for value in values[values == values]], object)
    return Categories(np.where(codes < len(levels), codes, -1), levels)


def concatenated(columns: Sequence[Column]) -> Column:
    """One column below another: as categories, unless all are numbers or all are booleans."""
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    kinds = {array.dtype.kind for array in arrays}
    if len(arrays) == len(columns) and (len(kinds) == 1 or kinds <= set("iuf")):
        return np.concatenate(arrays)
    parts = list(map(as_labels, columns))
    levels = [part.levels.tolist() for part in parts]
    code = dict(zip(dict.fromkeys(chain.from_iterable(levels)), count(), strict=False))
    codes = [
        np.array([*map(code.get, own), -1], np.int32)[part.codes]
        for own, part in zip(levels, parts, strict=True)
    ]
    return Categories(np.concatenate(codes), np.array(list(code), object))


def stack_columns(frames: Sequence[Mapping[str, Column]], lengths: Sequence[int]) -> dict[str, Column]:
    """Every column of any frame, missing in the rows of those that lack it."""
    stacked = {}
    for name in dict.fromkeys(name for frame in frames for name in frame):
        present = np.repeat([name in frame for frame in frames], lengths)
        joined = concatenated([frame[name] for frame in frames if name in frame])
        stacked[name] = take(joined, np.where(present, np.cumsum(present) - 1, -1))
    return stacked


def merge_columns(name: str, by_sample: Mapping[str, tuple[Column, Array]]) -> dict[str, Column]:
    """One column if the samples agree on every gene, and otherwise one for each, as NAME-SAMPLE.

    Text, such as IDs and feature types, also keeps its name, with the first value that a sample gives.
    Each sample gives its column and, for each of the study's genes, its row there or -1.
    """
    distinct = list({id(pair[0]): pair for pair in by_sample.values()}.values())
    if len(distinct) == 1:
        return {name: take(*distinct[0])}
    joined = concatenated([column for column, _ in distinct])
    offsets = np.cumsum([0, *(len(_values(column)) for column, _ in distinct[:-1])])
    rows = np.array(
        [np.where(rows < 0, -1, rows + at) for (_, rows), at in zip(distinct, offsets, strict=True)]
    )
    known = (rows >= 0) & ~is_missing(joined)[rows]
    chosen = rows[
        np.where(known.any(axis=0), known.argmax(axis=0), rows.argmax(axis=0)), range(rows.shape[1])
    ]
    differs = ((_values(joined)[rows] != _values(joined)[chosen]) & known).any(axis=1)
    agreeing = {id(column) for (column, _), own in zip(distinct, differs, strict=True) if not own}
    if differs.any() and not isinstance(joined, Categories):
        return {f"{name}-{sample}": take(*pair) for sample, pair in by_sample.items()}
    others = {
        f"{name}-{sample}": take(*pair) for sample, pair in by_sample.items() if id(pair[0]) not in agreeing
    }
    return {name: take(joined, chosen)} | others


def overlay(
    old: Mapping[str, Column], new: Mapping[str, Column], origin: str, taken: Collection[str] = ()
) -> dict[str, Column]:
    """The `new` columns, and under other names those of `old` that they would replace with a loss."""
    added = dict(new)
    for name in [name for name in new if name in old]:
        if ((as_labels(old[name]).text() != as_labels(new[name]).text()) & ~is_missing(old[name])).any():
            kept = free_name(f"{name}_original", [*old, *added, *taken])
            added[kept] = old[name]
            log.info(f"obs[{name!r}] comes from {origin}. The input's own column is kept as {kept!r}.")
    return added


def free_name(name: str, taken: Collection[str]) -> str:
    return next(choice for n in range(1, len(taken) + 2) if (choice := name + f"_{n}" * (n > 1)) not in taken)


def is_missing(column: Column) -> Array:
    return column.codes < 0 if isinstance(column, Categories) else column != column


def same(first: Column, second: Column) -> bool:
    if isinstance(first, Categories) and isinstance(second, Categories):
        return np.array_equal(first.codes, second.codes) and np.array_equal(first.levels, second.levels)
    if isinstance(first, Categories) or isinstance(second, Categories):
        return False
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")


def _values(column: Column) -> Array:
    return column.codes if isinstance(column, Categories) else column
