"""Columns of text as the columns of obs and var."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.conventions import squeezed
from wsvd_cli.io.dataset import Categories
from wsvd_cli.io.text.scanner import BadLine, parse_numbers


def typed_columns(
    header: Sequence[str], columns: Sequence[Sequence[str]], decimal: str = "."
) -> dict[str, Array | Categories]:
    """Metadata as numbers where it is such, else as categories, under names that an h5ad file can hold."""
    typed: dict[str, Array | Categories] = {}
    for number, (heading, column) in enumerate(zip_longest(header[: len(columns)], columns, fillvalue=""), 2):
        name = heading.replace("/", "_")
        if name in ("", ".", "_index") or name in typed:
            name = f"{name.strip('._') or 'column'}_{number}"
        typed[name] = _typed(column, squeezed(name).endswith(("id", "ids", "name", "symbol")), decimal)
    return typed


def _typed(column: Sequence[str], is_label: bool, decimal: str) -> Array | Categories:
    text = "\n".join(["", *column, ""])
    if not is_label and not re.search(r"\n(0\d|\d{16})", text):
        with suppress(BadLine):
            values = parse_numbers(text[1:].replace(decimal, ".").encode(), 1, "\t")[:, 0].copy()
            if len(values) == len(column):
                return values.astype(np.int64) if all(map(str.isdigit, column)) else values
    labels = Categories.of(np.array(column, dtype=object))
    if labels.levels[0]:
        return labels
    return Categories(labels.codes - 1, labels.levels[1:])  # an empty field, sorted first, is missing
