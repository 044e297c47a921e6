"""A search engine's long report, which has a line for each protein, or fragment of one, in each run."""

from array import array
from collections.abc import Iterable

import numpy as np

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.errors import DataError
from wsvd_cli.io import conventions
from wsvd_cli.io.conventions import squeezed
from wsvd_cli.io.dataset import INTENSITIES
from wsvd_cli.io.failures import quoted
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.text.metadata import typed_columns
from wsvd_cli.io.text.scanner import read_number
from wsvd_cli.io.text.table.annotations import EDGE
from wsvd_cli.io.text.table.batch import all_fields, not_a_number
from wsvd_cli.io.text.table.head import Head
from wsvd_cli.io.text.table.lines import Line
from wsvd_cli.io.text.table.orientation import is_heading


def report_columns(head: Head) -> dict[str, int] | None:
    """Where each role of a long report lies; None for a table of cells by genes. Refuses other reports."""
    words = {squeezed(heading): at for at, heading in enumerate(head.headings[: 4 * EDGE])}
    roles = {
        role: next((words[heading] for heading in headings if heading in words), -1)
        for role, headings in conventions.LONG_REPORT.items()
    }
    if min(roles["sample"], roles["protein"], roles["value"]) >= 0:
        return roles
    for headings, remedy in conventions.OTHER_REPORTS.items():
        if words.keys() >= set(headings):
            raise DataError(
                f"{head.name} has a line for each identification, not for each protein. {remedy}."
            )
    return None


def read_report(head: Head, roles: dict[str, int], body: Iterable[Line]) -> ParsedDataset:
    """Runs × proteins, with NaN where a run has no line for a protein."""
    samples: dict[str, tuple[int, list[str]]] = {}  # each one's number, and the fields of its first line
    proteins: dict[str, tuple[int, list[str]]] = {}
    cells, genes, values, previous = array("q"), array("q"), array("d"), None
    for line in body:
        fields = all_fields(head, line)
        sample, protein, text = entry = (
            fields[roles["sample"]],
            fields[roles["protein"]],
            fields[roles["value"]],
        )
        if (
            entry == previous
            or not sample
            or (roles["decoy"] >= 0 and fields[roles["decoy"]].lower() in conventions.FLAGGED)
        ):
            continue
        if (value := read_number(text.replace(",", "."))) is None:
            raise not_a_number(head, line, roles["value"])
        cells.append(samples.setdefault(sample, (len(samples), fields))[0])
        genes.append(proteins.setdefault(protein, (len(proteins), fields))[0])
        values.append(value)
        previous = entry
    found = ~np.isnan(values)
    places, observed = (np.asarray(cells)[found], np.asarray(genes)[found]), np.asarray(values)[found]
    matrix = np.full((len(samples), len(proteins)), np.nan)
    matrix[places] = observed
    quantity = head.headings[roles["value"]]
    if (differs := matrix[places] != observed).any():
        sample, protein = list(samples)[places[0][differs][0]], list(proteins)[places[1][differs][0]]
        raise DataError(
            f"{head.name} has several values of {quantity} for {quoted(protein)} in {quoted(sample)}. "
            "Export a pivot report of protein groups instead."
        )
    frames = (
        _frame(head, samples, roles["sample"], conventions.RUN_ANNOTATION),
        _frame(head, proteins, roles["protein"], conventions.PROTEIN_ANNOTATION),
    )
    corner = head.headings[roles["protein"]]
    return ParsedDataset(
        head.name, *frames, MemorySource(matrix), "columns", corner, uns={INTENSITIES: quantity}
    )


def _frame(head: Head, first_lines: dict[str, tuple[int, list[str]]], naming: int, words: str) -> Frame:
    kept = [at for at, heading in enumerate(head.headings) if at != naming and is_heading(heading, words)]
    columns = [[fields[at] for _, fields in first_lines.values()] for at in kept]
    return Frame(
        np.array(list(first_lines), object), typed_columns([head.headings[at] for at in kept], columns)
    )
