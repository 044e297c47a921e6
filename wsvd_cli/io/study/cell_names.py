"""Which row of a table is which cell, when each tool has decorated the barcodes in its own way."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array

type Keys = Sequence[object]

_SEQUENCE = re.compile(r"(?<![A-Za-z])[ACGTN]{8,}(?:[-_][ACGTN]{8,})*(?![A-Za-z])")
_PUNCTUATION = str.maketrans("_.:#", "----")
_SAME_RUN = 0.8  # of the smaller of two sets of barcodes, found in the other
_LEAST_BARCODES = 5


@dataclass(frozen=True)
class CellNames:
    """A data set's cells. One made of several samples may know each cell's sample, and its name there."""

    names: list[str]
    barcodes: list[str] | None
    samples: list[str] | None
    short_names: list[str] | None  # of runs, without what a search engine put round them


@dataclass(frozen=True)
class Match:
    """Each cell's row or -1, and the first row that could not be given to one cell alone."""

    rows: Array
    unclear: int | None
    score: float
    is_complete: bool
    how: str


def match_cells(cells: CellNames, names: list[str], samples: list[str] | None) -> Match:
    """Match in the way that pairs the most. `names` and `samples` are columns of the table."""
    matches = []
    for how, ours, theirs in _ways(cells, names, samples):
        matches.append(_pair(ours, theirs, how))
        if matches[-1].is_complete:
            break
    return max(matches, key=lambda match: match.score)


def _ways(cells: CellNames, names: list[str], samples: list[str] | None) -> Iterator[tuple[str, Keys, Keys]]:
    barcodes = cells.barcodes or cells.names
    if cells.samples and samples and not set(samples).isdisjoint(cells.samples):
        for how, ours, theirs in _by_name(cells, barcodes, names):
            own = list(zip(cells.samples, ours, strict=True))
            yield f"sample and {how}", own, list(zip(samples, theirs, strict=True))
    else:
        yield from _by_name(cells, barcodes, names)
    yield "barcode, within the samples that share them", *_by_run(barcodes, cells.samples, names, samples)


def _by_name(cells: CellNames, barcodes: list[str], names: list[str]) -> Iterator[tuple[str, Keys, Keys]]:
    yield "name", cells.names, names
    plain = list(map(_plain, names))
    yield "name", list(map(_plain, cells.names)), plain
    yield "barcode", list(map(_plain, barcodes)), plain
    if cells.short_names:
        yield "short name", list(map(_plain, cells.short_names)), plain
    if cells.samples:
        pairs = list(zip(cells.samples, barcodes, strict=True))
        yield "name", [_plain(f"{sample}-{barcode}") for sample, barcode in pairs], plain
        yield "name", [_plain(f"{barcode}-{sample}") for sample, barcode in pairs], plain
        yield "name", [_plain(f"{_plain(barcode)}-{sample}") for sample, barcode in pairs], plain


def _plain(name: str) -> str:
    """With one kind of punctuation, and without the -1 that Cell Ranger puts after a barcode."""
    name = name.translate(_PUNCTUATION)
    return name[:-2] if name.endswith("-1") and name[-6:-2].strip("ACGTN") == "" else name


def _by_run(
    barcodes: list[str], own_samples: list[str] | None, names: list[str], samples: list[str] | None
) -> tuple[Keys, Keys]:
    """Group the barcodes by what surrounds them, such as the -2 of an aggregate, and pair off the groups.

    Two runs share few barcodes, so a group that mostly lies within one of the other side is the same run.
    """
    ours, theirs = _split(barcodes, own_samples), _split(names, samples)
    holders = defaultdict(list)
    for group, sequence in set(ours):
        holders[sequence].append(group)
    shared = Counter((own, group) for group, sequence in set(theirs) for own in holders.get(sequence, ()))
    own_sizes, sizes = (Counter(group for group, _ in side) for side in (ours, theirs))
    pairs = [
        (own, group)
        for (own, group), count in shared.items()
        if count >= max(_LEAST_BARCODES, _SAME_RUN * min(own_sizes[own], sizes[group]))
    ]
    own_uses, uses = Counter(own for own, _ in pairs), Counter(group for _, group in pairs)
    partner = {group: own for own, group in pairs if own_uses[own] == uses[group] == 1}
    return ours, [(partner.get(group), sequence) for group, sequence in theirs]


def _split(names: list[str], samples: list[str] | None) -> list[tuple[object, str]]:
    """Each name's surroundings and its sequence of bases. A name with none is taken whole."""
    split: list[tuple[object, str]] = []
    for name, sample in zip(names, samples or [""] * len(names), strict=True):
        found = _SEQUENCE.search(name)
        around = (name[: found.start()], name[found.end() :]) if found else (name,)
        split.append(((sample, *around), found[0] if found else name))
    return split


def _pair(ours: Keys, theirs: Keys, how: str) -> Match:
    """A key that repeats pairs nothing, unless both sides are the same from top to bottom."""
    if ours == theirs:
        return Match(np.arange(len(ours)), None, len(ours), True, how)
    row_of = {key: row for row, key in enumerate(theirs)}
    rows = np.array([row_of.get(key, -1) for key in ours], np.int64)
    uses = np.bincount([row_of[key] for key in theirs], minlength=len(theirs))
    takers = np.bincount(rows[rows >= 0], minlength=len(theirs))
    unclear = (takers > 1) | ((takers > 0) & (uses > 1))
    paired = int(((takers > 0) & ~unclear).sum())
    first = int(unclear.argmax()) if unclear.any() else None
    score = paired + 0.5 * unclear.sum()  # a reading that makes them clear comes out ahead
    return Match(rows, first, score, paired == min(len(ours), len(theirs)), how)
