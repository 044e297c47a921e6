"""The files of cell and gene names that go with a Matrix Market file."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, dropwhile, zip_longest

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.io.conventions import squeezed
from wsvd_cli.io.dataset import Axis, Categories
from wsvd_cli.io.parsed import Frame
from wsvd_cli.io.text.files import WHITESPACE, File, open_text, plain_name, split_fields
from wsvd_cli.io.text.metadata import typed_columns
from wsvd_cli.io.text.table.annotations import counts_rows
from wsvd_cli.io.text.table.orientation import is_heading

_NAME_HEADINGS = {
    "obs": ("barcode", "barcodes", "cellbarcode", "cellid", "bcwells"),
    "var": ("genename", "genesymbol", "symbol", "geneshortname", "featurename"),
}
_DEFAULT_HEADING = re.compile(r"x|V\d|0")  # what R and pandas call a column with no name
_ENOUGH_LINES = 1000
_MAX_STARTS = 20
_MAX_REMEMBERED = 2**22  # characters
_FEATURE_COLUMNS = ("feature_types", "chromosome", "start", "end")


def read_labels(file: File, axis: Axis, lengths: tuple[int, ...]) -> Frame:
    """The names in `file`. Line 1 is a header if it reads like one and the rest fit one of `lengths`."""
    columns, header = _read_columns(file, axis), []
    first = [column[0] for column in columns if column]
    if axis == "var" and (peaks := _peaks(columns)):
        return peaks
    if len(columns[0]) - 1 in lengths and (first[:1] == [""] or any(map(_is_heading, first))):
        header, columns = first, [column[1:] for column in columns]
        if len(columns) > 1 and not header[0] and counts_rows(columns[0]):
            header, columns = header[1:], columns[1:]
    if not all(map(_DEFAULT_HEADING.fullmatch, header)):
        return _with_header(header, columns, axis)
    if axis == "var" and len(columns) > 1:
        return _features(columns)
    return Frame(_strings(columns[0]), typed_columns([], columns[1:]))


def _read_columns(file: File, axis: Axis) -> list[list[str]]:
    with open_text(file) as stream:
        text = stream.read()
        if "\0" in text:
            raise DataError(f"{file} holds binary data. Give the names as UTF-8 text, one on each line.")
        split = _split_again if axis == "var" and len(text) < _MAX_REMEMBERED else _split
        return split(text, plain_name(file).endswith(".bed"))


def _split(text: str, is_bed: bool) -> list[list[str]]:
    lines = [line for line in text.split("\n") if line.strip(" \t,;")]
    if is_bed:
        lines = list(dropwhile(re.compile(r"#|(track|browser)\b").match, lines))
    separator = _separator(lines[-_ENOUGH_LINES:])
    if separator not in text and '"' not in text:
        return [[line.strip() for line in lines]]
    rows = [split_fields(line, separator) for line in lines]
    if len(rows) > 1 and len(rows[0]) == len(rows[1]) - 1 and any(map(_is_heading, rows[0])):
        rows[0].insert(0, "")  # R's write.table
    columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
    return [column for column in columns if any(column)] or [[]]


_split_again = lru_cache(maxsize=1)(_split)  # the samples of a study mostly list the same genes


def _separator(lines: list[str]) -> str:
    """Names may hold spaces, commas and semicolons, so these separate only if every line has them."""
    if any("\t" in line for line in lines):
        return "\t"
    if all(re.match(r'"[^"]*" +\S|ENS[\w.]+ \S', line) for line in lines[1:] or lines):
        return WHITESPACE
    bare = [re.sub('"[^"]*"', "", line) for line in lines[1:] or lines]
    if all(re.match("[^,]*;", line) for line in bare):
        return ";"
    return "," if all("," in line for line in bare) else "\t"


def _is_heading(field: str) -> bool:
    return is_heading(field) or bool(_DEFAULT_HEADING.fullmatch(field))


def _with_header(header: list[str], columns: list[list[str]], axis: Axis) -> Frame:
    """Genes go by their symbols, and cells by their row names or else their barcodes."""
    named = [at for at, heading in enumerate(header) if squeezed(heading) in _NAME_HEADINGS[axis]]
    if not named or named[0] == 0 or (axis == "obs" and not header[0]):
        return Frame(_strings(columns[0]), typed_columns(header[1:], columns[1:]))
    at = named[0]
    others = typed_columns(header[:at] + header[at + 1 :], columns[:at] + columns[at + 1 :])
    return Frame(_names_or_ids(columns[at], columns[0]), others)


def _features(columns: list[list[str]]) -> Frame:
    """Cell Ranger's columns: ID, symbol, and perhaps type, chromosome, start and end."""
    if "Gene Expression" in columns[1]:  # no symbols
        columns = [columns[0], *columns]
    others = typed_columns(_FEATURE_COLUMNS, columns[2:])
    if genomes := _genomes(columns[0], columns[1]):
        others["genome"] = Categories.of(_strings(genomes))
    return Frame(_names_or_ids(columns[1], columns[0]), {"gene_ids": _strings(columns[0]), **others})


def _genomes(ids: list[str], symbols: list[str]) -> list[str] | None:
    """Each feature's genome, if there are several: Cell Ranger then starts its ID and symbol with mm10___."""
    if not any("_" in identifier for identifier in ids[:1]):
        return None
    pairs = (f"{identifier}\t{symbol}" for identifier, symbol in zip(ids, symbols, strict=True))
    shared = re.compile(r"(.*?[^_]_++)(?=ENS)|(?!(.*)\t\2$)([^\t]+_)[^\t]*\t\3")
    starts = {match[1] or match[3] for match in map(shared.match, pairs) if match}
    if not 2 <= len(starts) <= _MAX_STARTS:
        return None
    start = re.compile("|".join([*map(re.escape, sorted(starts, key=len)), ""]))
    genomes = [match[0].rstrip("_") for match in map(start.match, ids) if match]
    return genomes if len(set(genomes) - {""}) > 1 and 2 * genomes.count("") < len(ids) else None


def _peaks(columns: list[list[str]]) -> Frame | None:
    """A BED file's chromosome, start and end, as names like chr1:1000-1500."""
    if len(columns) < 3:
        return None
    if is_heading(columns[0][0], "chr|chrom|chromosome|seqnames?"):
        columns = [column[1:] for column in columns]
    is_placed = all(map(str.isdigit, chain(columns[1], columns[2])))
    if not is_placed or len(set(columns[0])) == len(columns[0]) > 1:  # genes, with two columns of numbers
        return None
    names = [f"{chromosome}:{start}-{end}" for chromosome, start, end in zip(*columns[:3], strict=True)]
    return Frame(_strings(names), typed_columns(_FEATURE_COLUMNS[1:], columns))


def _names_or_ids(names: list[str], ids: list[str]) -> Array:
    return _strings([name or identifier for name, identifier in zip(names, ids, strict=True)])


def _strings(labels: Sequence[str]) -> Array:
    return np.array(labels, dtype=object)
