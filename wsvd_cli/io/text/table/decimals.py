"""Telling a table's decimal marks from its thousands separators."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from wsvd_cli.errors import DataError

_NAMES = {",": "comma", ".": "point"}


class _Seen(NamedTuple):
    line: int
    value: str


@dataclass(frozen=True)
class DecimalMarks:
    """For the comma and the point: its first use in a number, and whether any use must be a decimal mark."""

    first: dict[str, _Seen] = field(default_factory=dict)
    certain: frozenset[str] = frozenset()

    @classmethod
    def of(cls, separator: str, lines: list[str], line_numbers: list[int]) -> DecimalMarks:
        """The marks in some lines. A point is in doubt between semicolons, or beside whole numbers."""
        first: dict[str, _Seen] = {}
        start = f"{lines[0][:1000]} "[:1000]
        has_whole = separator != "," and re.search(r"(?<![^\s|])[1-9]\d{0,2}[\s|]", start)
        certain = set() if separator == ";" or has_whole else {"."}
        for mark in _NAMES if separator != "," else ():
            for number, line in zip(line_numbers, lines, strict=True):
                if mark not in line:
                    continue
                for value in re.finditer(rf"(?<![\d.,])[\d.,]*{re.escape(mark)}[\d.,eE]*", line):
                    first.setdefault(mark, _Seen(number, value[0]))
                    if mark in certain or not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", value[0]):
                        certain.add(mark)
                        break
                if mark in certain:
                    break
        return cls(first, frozenset(certain & first.keys()))

    def joined(self, later: DecimalMarks) -> DecimalMarks:
        return DecimalMarks(later.first | self.first, self.certain | later.certain)

    def check(self, name: str) -> None:
        """Refuse a table that uses both marks, or one only where it could as well separate thousands."""
        remedy = "Save the table with decimal points, commas between fields and no thousands separators."
        if len(self.first) > 1:
            uses = " and ".join(f"{seen.value!r} on line {seen.line:,}" for seen in self.first.values())
            raise DataError(f"{name} has both commas and points in its numbers: {uses}. {remedy}")
        for mark, seen in self.first.items():
            if mark not in self.certain:
                raise DataError(
                    f"{name}, line {seen.line:,}: the {_NAMES[mark]} in {seen.value!r} could mark decimals "
                    f"or thousands. {remedy}"
                )
