"""The rows of annotations that come first or last in a table, set aside as its lines stream past."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from wsvd_cli.io.text.files import split_fields
from wsvd_cli.io.text.table.annotations import EDGE, Edge
from wsvd_cli.io.text.table.batch import Splitter, all_fields
from wsvd_cli.io.text.table.lines import Line

_ENOUGH_CHARACTERS = 4000
_MIN_COLUMNS = 2  # one word in one column is a fault, not a row of text


class AnnotationRows:
    """The names and the fields of those rows, which are complete once `others` has run to its end."""

    def __init__(self, splitter: Splitter) -> None:
        self._splitter, self._layout = splitter, splitter.layout
        self.names: list[str] = []
        self.fields: list[list[str]] = []

    def others(self, body: Iterator[Line]) -> Iterator[Line]:
        """The rows of measurements."""
        first = list(islice(body, EDGE))
        leading = self._count(first)
        self._set_aside([*self._layout.head.above, *first[:leading]])
        last = deque([*first[leading:], *islice(body, leading)], EDGE)
        for line in body:
            yield last[0]
            last.append(line)
        lines = list(last)
        kept = len(lines) - self._count(lines[::-1])
        self._set_aside(lines[kept:])
        yield from lines[:kept]

    def _count(self, lines: Sequence[Line]) -> int:
        layout = self._layout

        def fields(at: int) -> list[str]:
            numbers = self._splitter.split(lines[at])[1][:_ENOUGH_CHARACTERS]
            return (
                split_fields(numbers, layout.head.separator) if len(layout.measured) >= _MIN_COLUMNS else []
            )

        names = [self._name(line) for line in lines]
        return Edge(names, fields, layout.cells_in == "columns", layout.cells_in is not None).annotations()

    def _name(self, line: Line) -> str:
        texts, _ = self._splitter.split(line)
        return texts[self._splitter.text_columns.index(self._layout.naming[0])] if self._layout.naming else ""

    def _set_aside(self, lines: Sequence[Line]) -> None:
        for line in lines:
            fields = all_fields(self._layout.head, line)
            self.names.append(self._name(line) or next(filter(None, fields[: self._layout.measured[0]]), ""))
            self.fields.append([fields[at] for at in self._layout.measured])
