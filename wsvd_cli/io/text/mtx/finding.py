"""Finding a Matrix Market file, and the label files that belong to it, by their names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.io import conventions
from wsvd_cli.io.dataset import Axis
from wsvd_cli.io.failures import listed
from wsvd_cli.io.text.files import File, plain_name

_DEPTH = 3


def is_matrix_file(file: File) -> bool:
    return plain_name(file).endswith(".mtx")


def find_matrix(folder: File, genome: str | None) -> File:
    """The one matrix in `folder` or, failing that, in the nearest folders below it."""
    found = _nearest_matrices(folder)
    if not found:
        raise DataError(
            f"{folder} holds no .mtx file and is not a zarr store. "
            "Give the folder that holds the matrix, or an h5ad, h5 or CSV file."
        )
    names = [str(file).removeprefix(str(folder)).lstrip("/\\") for file in found]
    if genome is not None and len(found) > 1:  # a single matrix may hold several genomes
        found = [file for file in found if parent(file).name == genome]
        if not found:
            raise UsageError(f"{folder} has no folder for the genome {genome!r}. It holds: {listed(names)}.")
    main = [file for file in found if "matrix" in plain_name(file)]
    if (
        len(main) == 1
        and plain_name(main[0]) == "matrix.mtx"
        and len({str(parent(file)) for file in found}) == 1
    ):
        return main[0]  # STARsolo puts its multimapper matrices beside it
    if len(found) > 1:
        by_genome = all(name.count("/") == 1 for name in names)
        raise DataError(
            f"{folder} holds {len(names)} matrices: {listed(names)}. Give the path of the one to read"
            + (", or its folder's name with --genome." if by_genome else ".")
        )
    return found[0]


def find_labels(matrix: File, axis: Axis) -> File | None:
    """The file beside `matrix` that is named for that axis, and for its sample rather than another's."""
    files = list(_visible(parent(matrix)))
    ranked = []
    for file in files:
        labels = _Labels.of(file)
        if labels is None or conventions.LABEL_FILES[labels.role] != axis:
            continue
        if (fit := labels.fit(matrix)) is None:
            continue
        rivals = (labels.fit(other) for other in files if is_matrix_file(other))
        if not any(rival and not rival.left_over and rival < fit for rival in rivals):
            ranked.append(
                ((fit, len(_words(_stem(file))), list(conventions.LABEL_FILES).index(labels.role)), file)
            )
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


class _Fit(NamedTuple):
    """How well the name of a label file fits that of a matrix. Less is better."""

    left_over: int  # words of the matrix's sample that the labels' name lacks
    unshared: int  # minus the characters that the two names share, as written


@dataclass(frozen=True)
class _Labels:
    """The name of a label file: a word for its role, and what stands either side of that."""

    role: str
    sides: tuple[str, str]

    @classmethod
    def of(cls, file: File) -> _Labels | None:
        stem = _stem(file)
        roles = [word for word in re.finditer(r"[^\W_]+", stem) if word[0].lower() in conventions.LABEL_FILES]
        if not roles or not plain_name(file).endswith((".tsv", ".txt", ".csv", ".bed")):
            return None
        word = roles[-1]
        if word[0].lower() in ("rows", "cols") and "quants" not in stem.lower():
            return None  # only alevin's are known to be cells by genes
        return cls(word[0].lower(), (re.sub(r"[ ._-]$", "", stem[: word.start()]), stem[word.end() + 1 :]))

    def fit(self, matrix: File) -> _Fit | None:
        """None unless the matrix's name has the words of this one, in their order."""
        stem = _stem(matrix)
        own, left_over = _sample(" ".join(self.sides)), []
        if "gse" not in stem.lower():  # a series shares its labels
            own = [word for word in own if not re.fullmatch(r"gse\d+", word)]
        wanted = own[::-1]
        for word in _sample(stem):
            if wanted[-1:] == [word]:
                wanted.pop()
            elif not re.fullmatch(conventions.MATRIX_KIND, word):
                left_over.append(word)
        is_part = any(word.isdigit() or not word.isalnum() for word in left_over)  # plate_1 is not plate_1_2
        if wanted or (own and is_part and conventions.LABEL_FILES[self.role] == "obs"):
            return None
        return _Fit(len(left_over), -sum(len(side) for side in self.sides if side in stem))


def _nearest_matrices(folder: File) -> list[File]:
    folders = [folder]
    for _ in range(_DEPTH + 1):
        files = [file for inner in folders for file in _visible(inner)]
        unique: dict[str, File] = {}
        for file in filter(is_matrix_file, files):
            if not file.is_dir():  # one matrix may be there packed and unpacked
                unique.setdefault(f"{parent(file)}/{_stem(file)}", file)
        if unique:
            return list(unique.values())
        folders = [file for file in files if file.is_dir()]
    return []


def _visible(folder: File) -> Iterator[File]:
    files: list[File] = list(folder.iterdir())
    return (file for file in sorted(files, key=str) if not file.name.startswith((".", "__MACOSX")))


def parent(file: File) -> File:
    return file.parent  # type: ignore[return-value]


def _stem(file: File) -> str:
    return file.name[: len(plain_name(file))].rpartition(".")[0]


def _words(stem: str) -> list[str]:
    """The words and signs. A hyphen between two words only separates them; in CD45-_a it is a sign."""
    return re.findall(r"[^\W_]+|[^\w\s.]", re.sub(r"(?<=[^\W_])-(?=[^\W_])|-(?=matrix)", " ", stem.lower()))


def _sample(stem: str) -> list[str]:
    return [word for word in _words(stem) if not re.fullmatch(conventions.FILLER, word)]
