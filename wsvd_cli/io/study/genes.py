"""The same gene in several lists, found by ID or else by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.io.dataset import Dataset

LEAST_OVERLAP = 0.05  # of the shorter list; mouse and human share a few symbols by chance

_VERSION = re.compile(r"^(ENS[A-Z]*\d+)\.\d+", re.MULTILINE)
_AMBIGUOUS = -2


@dataclass(frozen=True, eq=False)
class GeneList:
    """Each way in which a data set names its genes. A gene with no such name has "" there."""

    ids: list[str] | None
    names: list[list[str]]
    is_numbered: bool = False  # then its names match only those of as many numbered genes

    @classmethod
    def of(cls, dataset: Dataset) -> GeneList:
        labels, ids = dataset.labels("var").tolist(), dataset.gene_ids()
        aliases = [_apart(alias, dataset) for alias in dataset.gene_aliases()]
        if ids is None and 2 * sum(name.startswith("ENS") for name in labels[:100]) > len(labels[:100]):
            ids = dataset.labels("var")
        id_list = None if ids is None else ids.tolist()
        names = [alias for at, alias in enumerate(aliases) if alias not in (id_list, *aliases[:at])]
        named = [alias for alias in names if not _counts_up(alias)]
        if named or id_list:
            return cls(id_list, named)
        return cls(None, [[f"{name} of {len(labels)}" for name in labels]], True)

    @property
    def aliases(self) -> list[list[str]]:
        return [self.ids, *self.names] if self.ids else self.names

    def __len__(self) -> int:
        return len(self.aliases[0])


class _Known:
    """The genes met so far, each with a number."""

    def __init__(self) -> None:
        self._numbers: tuple[dict[str, int], dict[str, int]] = {}, {}  # as written, and loosely
        self._has_id = np.zeros(0, bool)

    def find(self, genes: GeneList) -> Array:
        """Each gene's number, or -1. A name that could mean two genes matches neither."""
        found, ids_agree = np.full(len(genes), -1), False
        for alias in genes.aliases:
            for numbers, loose in zip(self._numbers, (False, True), strict=True):
                (left,) = np.nonzero(found < 0)
                keys = [alias[at] for at in left.tolist()]
                keys = _loosely(keys) if loose else keys
                offers = np.array([numbers.get(key, -1) for key in keys], np.int64).clip(-1)
                claims = np.bincount(np.concatenate([found, offers]) + 1)
                good = (offers >= 0) & (claims[offers + 1] == 1)
                if ids_agree and genes.ids:  # then two IDs under one symbol are two genes
                    good &= ~(self._has_id[offers] & np.array([bool(genes.ids[at]) for at in left], bool))
                found[left[good]] = offers[good]
            if alias is genes.ids:
                ids_agree = bool(2 * (found >= 0).sum() > min(len(genes), self._has_id.sum()) > 0)
        return found

    def add(self, genes: GeneList, all_aliases: bool) -> Array:
        """As `find`, with new numbers for new genes. `all_aliases` learns known genes' other names too."""
        found = self.find(genes)
        (new,) = np.nonzero(found < 0)
        found[new] = len(self._has_id) + np.arange(len(new))
        has_id = [bool(genes.ids and genes.ids[at]) for at in new.tolist()]
        self._has_id = np.append(self._has_id, np.array(has_id, bool))
        learnt = list(range(len(genes))) if all_aliases else new.tolist()
        for alias in genes.aliases:
            names = [alias[at] for at in learnt]
            for numbers, keys in zip(self._numbers, (names, _loosely(names)), strict=True):
                for key, number in zip(keys, found[learnt].tolist(), strict=True):
                    if numbers.setdefault(key, number) != number or not key:
                        numbers[key] = _AMBIGUOUS
        return found


def number_genes(lists: Sequence[GeneList]) -> list[Array]:
    """For each list, its genes' numbers: the same for the same gene, and counted up as they first appear."""
    known, numbers = _Known(), dict[GeneList, Array]()
    fewest = min(len(genes.aliases) for genes in lists)
    # Lists with both IDs and symbols go first, as they link those that have only one of the two.
    for genes in sorted(dict.fromkeys(lists), key=lambda genes: -len(genes.aliases)):
        same = next(
            (other for other in numbers if all(alias in other.aliases for alias in genes.aliases)), None
        )
        numbers[genes] = numbers[same] if same else known.add(genes, len(genes.aliases) > fewest)
    _, first = np.unique(
        np.concatenate([numbers[genes] for genes in dict.fromkeys(lists)]), return_index=True
    )
    in_order = np.argsort(np.argsort(first))
    return [in_order[numbers[genes]] for genes in lists]


def check_overlap(places: Sequence[str], lists: Sequence[GeneList], numbers: Sequence[Array]) -> None:
    """Refuse a sample whose genes are not those of the most typical one."""
    n_samples = np.bincount(np.concatenate(numbers))
    typical = int(np.argmax([n_samples[own].mean() for own in numbers]))
    in_typical = np.isin(np.arange(len(n_samples)), numbers[typical])
    for place, genes, own in zip(places, lists, numbers, strict=True):
        if (shared := in_typical[own].sum()) < LEAST_OVERLAP * min(len(own), len(numbers[typical])):
            how_many = f"only {shared:,}" if shared else "no"
            ours, theirs = (_example(each) for each in (genes, lists[typical]))
            raise DataError(
                f"{place} has {how_many} genes in common with {places[typical]}. "
                f"Their genes are named like {ours} and like {theirs}. "
                "Check that both are of one species, and that both give IDs or both give symbols."
            )


def _apart(names: Array, dataset: Dataset) -> list[str]:
    """An antibody that has its gene's name must not make that name ambiguous."""
    listed = names.tolist()
    if len(set(listed)) == len(listed) or (is_gene := dataset.expression_genes()) is None:
        return listed
    taken = set(names[is_gene].tolist()) - {""}
    pairs = zip(listed, is_gene.tolist(), strict=True)
    return [name if gene or name not in taken else f"{name} (not the gene)" for name, gene in pairs]


def _example(genes: GeneList) -> str:
    return " or ".join(repr(alias[0]) for alias in genes.aliases)


def _counts_up(names: list[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names))


def _loosely(names: list[str]) -> list[str]:
    """Without Ensembl's versions, and with the punctuation that R and Seurat change made one."""
    text = _VERSION.sub(r"\1", "\n\0\n".join(names)).replace(".", "-").replace("_", "-")
    return text.split("\n\0\n") if names else []
