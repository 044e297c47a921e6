"""Telling the annotations at a table's edges from its measurements. Rows and columns go by the same rules."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wsvd_cli.io import conventions
from wsvd_cli.io.text.scanner import MISSING
from wsvd_cli.io.text.table.orientation import is_heading, most_are

EDGE = 40
"""How many rows or columns from an edge annotations are looked for."""

_ANNOTATION = f"{conventions.CELL_ANNOTATION}|{conventions.GENE_ANNOTATION}"
_SUMMARY = conventions.CONTROLS["summary rows"].starts
_MEANT_AS_NUMBER = re.compile(r"(?i)[-+−<>$€£ ]*(inf(inity)?|[.,]?\d[\d.,'\s]*(e[-+]?\d+)?%?)|#[a-z/0]+[!?]")
_LIKE_A_SYMBOL = r"^(?!.*[ _][A-Za-z]{3})(.*\d|[A-Z-]+$|[A-Z][a-z]{1,4}$)"
_MAX_UNKNOWN = 5  # annotations in a row that only their place gives away
_ENOUGH_FOR_COORDINATES = 8


def outermost[Item](items: Sequence[Item]) -> list[Item]:
    """Those near either edge."""
    return [*items[:EDGE], *items[EDGE:][-EDGE:]]


def is_annotation(heading: str) -> bool:
    """Whether this heading is an annotation's wherever it stands."""
    return is_heading(heading, _ANNOTATION)


def is_numeric(field: str) -> bool:
    """Whether this was meant as a number. A badly written one must be refused, not taken for text."""
    return bool(_MEANT_AS_NUMBER.fullmatch(field))


def is_text(fields: Sequence[str]) -> bool:
    """Whether nine in ten of the fields that are not missing hold no number."""
    numbers = words = 0
    for field in fields:
        if is_numeric(field):
            numbers += 1
            if 10 * numbers > len(fields):
                return False
        else:
            words += field.lower() not in MISSING
    return words > 9 * numbers


def counts_rows(fields: Sequence[str]) -> bool:
    """Whether these are row numbers, as R and pandas write them."""
    return any(all(field == str(row) for row, field in enumerate(fields, first)) for first in (0, 1))


def _is_lower(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z_. ]{4,}", name))


@dataclass(frozen=True)
class Edge:
    """Rows or columns, from the outermost inwards."""

    names: Sequence[str]
    fields: Callable[[int], Sequence[str]]  # some of those in one row or column
    among_genes: bool  # rather than cells
    plain_words: bool = True  # whether "area" and the like are annotations

    def annotations(self) -> int:
        """How many are annotations. So are unknown words before one, unless all the labels are words."""
        length, unknown = 0, []
        for at, name in enumerate(self.names[:EDGE]):
            if self._is_known(at) or (
                0 < length == at and self.among_genes and _is_lower(name) and self.is_stray(name)
            ):
                length = at + 1
            elif at - length < _MAX_UNKNOWN and (self.is_word(name) or self._is_axis(at)):
                unknown.append(at)
            else:
                break
        within = self.names[length : length + EDGE]
        if unknown and unknown[0] < length and 2 * sum(map(self.is_word, within)) >= len(within):
            return unknown[0]
        return length

    def is_word(self, name: str) -> bool:
        """Whether this reads like a heading, and not like a gene's symbol or a sample's label."""
        return bool(re.fullmatch(r"([a-z]\D\D|\D+[ _.]\D)\D*" if self.among_genes else r"\D*[a-z]\D*", name))

    def is_stray(self, name: str) -> bool:
        """Whether this is a word among labels that are not, and no marker gene or control."""
        if self.among_genes:
            in_capitals = most_are(r"^[^a-z]+$", self.names) and re.fullmatch(r"[A-Z][a-z]{5,}", name)
            is_feature = is_heading(name, conventions.MARKER_GENE) or re.match(_SUMMARY, name + "\0")
            is_word = (in_capitals or _is_lower(name)) and not is_feature
        else:
            is_word = self.is_word(name) and not re.search(conventions.CELL_LABEL, name)
        return bool(is_word) and 4 * sum(map(self.is_word, self.names)) < len(self.names)

    def _is_known(self, at: int) -> bool:
        name = self.names[at]
        words = conventions.CELL_WORD if self.among_genes else conventions.GENE_WORD
        if is_annotation(name):
            return True
        if self.plain_words and is_heading(name, words):  # GC and MZ may be samples, beside FO and PB
            return len(name) > 3 or not name.isupper() or most_are(r"\d|.{5}", self.names)
        if self.plain_words and self._is_phrase(name):
            return True
        fields = self.fields(at)
        if self._is_axis(at):  # in capitals they may be genes, whose counts repeat
            return name.islower() or len(set(fields[:50])) > 0.9 * len(fields[:50]) or is_text(fields)
        return is_text(fields) or (name in ("", "X") and len(fields) > 2 and counts_rows(fields))

    def _is_phrase(self, name: str) -> bool:
        """Whether this is such as mouse_id among symbols, and not mean_radius among worst_radius."""
        phrase = conventions.CELL_PHRASE if self.among_genes else conventions.GENE_PHRASE
        if not re.fullmatch(phrase, name) or re.match(_SUMMARY, name + "\0"):
            return False
        among_codes = not self.among_genes or most_are(_LIKE_A_SYMBOL, self.names)
        return among_codes and not most_are(f"^(?:{phrase})$", self.names)

    def _is_axis(self, at: int) -> bool:
        """Whether this is one of x, y and perhaps z, side by side, and not the end of an alphabet."""
        near = {name.lower() for name in self.names[max(0, at - 3) : at + 4]}
        return (
            self.among_genes
            and self.names[at].lower() in ("x", "y", "z")
            and near & {"w", "x", "y"} == {"x", "y"}
            and len(self.names) >= _ENOUGH_FOR_COORDINATES
        )
