"""Which column of a table names its rows."""

import re

from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io import conventions
from wsvd_cli.io.conventions import squeezed
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.text.table.annotations import (
    counts_rows,
    is_annotation,
    is_text,
    outermost,
)
from wsvd_cli.io.text.table.head import Head
from wsvd_cli.io.text.table.orientation import CORNER, is_heading, leaning


def naming_columns(head: Head) -> tuple[int, ...]:
    """The first column, unless it holds no names and another does."""
    outer = outermost(range(len(head.headings)))
    words = {squeezed(head.headings[at]): at for at in reversed(outer)}
    for heading in conventions.NAMING_HEADINGS:
        if heading in words and _is_distinct(head.column(words[heading])):
            return (words[heading],)
    corner, first = head.headings[0], head.column(0)
    in_field = words.get("cellid", -1), words.get("fov", -1)
    if min(in_field) == 0 and (in_field[0] or corner == "cell_ID") and not is_text(head.column(in_field[0])):
        return in_field  # CosMx
    is_named = not corner or is_heading(corner)
    holds_names = _is_distinct(first) and (is_text(first) or is_named) and not counts_rows(first)
    if not holds_names and not is_heading(corner, CORNER):
        for at in outer[1:]:
            if _could_name(head.headings[at], head.column(at)):
                return (at,)
    return (0,) if is_named or _has_row_names(head.name, corner, first) else ()


def _could_name(heading: str, fields: list[str]) -> bool:
    if not is_text(fields):
        return is_annotation(heading) and is_heading(heading) and _is_distinct(fields)
    return _is_distinct(fields) and (not heading or is_heading(heading) or leaning(fields) != 0)


def _is_distinct(fields: list[str]) -> bool:
    return len(set(fields)) >= 0.9 * len(fields)


def _has_row_names(name: str, corner: str, first: list[str]) -> bool:
    if any(re.match(r"0\d", field) or is_text([field]) for field in first):
        return True
    if len(set(first)) == len(first) and all(map(str.isdigit, first)) and not is_annotation(corner):
        raise DataError(
            f"The first column of {name}, {quoted(corner)}, could hold names or values. "
            'If they are names, call the column "id"; if not, put a column of names before it.'
        )
    log.warning(
        f"The first column of {name}, {quoted(corner)}, holds values, so the rows are numbered from 0."
    )
    return False
