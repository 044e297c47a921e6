"""Which features are not genes: controls, summaries, decoys and other modalities, in any format."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.conventions import CONTROLS, FLAGGED, GENE_TYPES, MODALITIES, Kind, squeezed

_NAMES_SHOWN = 4
_ENOUGH_GENES = 100  # to be fitted in place of more numerous antibodies that only their names give away


def left_out_features(
    names: Sequence[Array], types: Sequence[Array], flags: Mapping[str, Array]
) -> dict[str, Array]:
    """A mask for each kind of feature to leave out. No feature is in two, and some are always in none.

    `names` and `types` are columns of text, and `flags` are such columns by their squeezed headings.
    """
    texts = ["\0".join(["", *column.tolist(), ""]) for column in names]
    typed = [_by_value(column) for column in types]
    free = np.ones(len(names[0]), bool)
    found: dict[str, Array] = {}

    def take(title: str, masks: Sequence[Array]) -> None:
        if masks and (mask := np.any(masks, axis=0) & free).any():
            found[title] = mask
            free[mask] = False

    for title, kind in (CONTROLS | MODALITIES).items():
        masks = [column[value] for column in typed for value in kind.types if value in column]
        masks += [_is_flagged(flags[heading]) for heading in kind.flags if heading in flags]
        named = [_named(text, kind, len(free)) for text in texts]
        if title in MODALITIES and (free & ~named[0]).sum() < min(named[0].sum(), _ENOUGH_GENES):
            named = []
        take(title, masks + named)
    for column in typed:
        if any(value in column for value in GENE_TYPES):
            take("other features", [mask for value, mask in column.items() if value not in GENE_TYPES])
    if not free.any():
        del found[next((title for title in MODALITIES if title in found), next(iter(found)))]
    return found


def counted(kind: str, names: Sequence[str]) -> str:
    """Such as "spike-ins (92: ERCC-00002, ERCC-00003, …)"."""
    shown = [name if len(name) <= 30 else name[:30] + "…" for name in names[:_NAMES_SHOWN]]
    listed = ", ".join(shown) + ", …" * (len(names) > len(shown))
    return f"{kind} ({len(names):,}: {listed})"


def _by_value(column: Array) -> dict[str, Array]:
    masks: dict[str, Array] = {}
    for value in set(column.tolist()):
        masks[squeezed(value)] = masks.get(squeezed(value), False) | (column == value)
    return masks


def _is_flagged(column: Array) -> Array:
    return np.isin(column, [value for value in set(column.tolist()) if value.lower() in FLAGGED])


def _named(text: str, kind: Kind, length: int) -> Array:
    """One search of all the names, joined, is many times quicker than one for each."""
    mask = np.zeros(length, bool)
    patterns = [f"\0(?={kind.starts})"] * bool(kind.starts) + [f"{kind.ends}(?=\0)"] * bool(kind.ends)
    for pattern in patterns:
        row, seen = -1, 0
        for match in re.finditer(pattern, text):
            row, seen = row + text.count("\0", seen, match.end()), match.end()
            mask[row] = True
    return mask
