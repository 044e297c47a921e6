"""Finding a Matrix Market file, and the label files that belong to it, by their names."""

import re
from collections.abc import Iterator

from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.io.dataset import Axis
from wsvd_cli.io.failures import listed
from wsvd_cli.io.text.files import File, plain_name

_ROLES: dict[str, Axis] = {  # in order of preference
    **dict.fromkeys(("barcodes", "barcode", "cells", "cell", "cellnames", "rows"), "obs"),
    **dict.fromkeys(("features", "feature", "genes", "gene", "genenames", "cols"), "var"),
}
_FILLER = re.compile(r"all|metadata|names?|ids?|list|gse\d+")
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
    if genome is not None:
        found = [file for file in found if _parent(file).name == genome]
        if not found:
            raise UsageError(f"{folder} has no folder for the genome {genome!r}. It holds: {listed(names)}.")
    main = [file for file in found if "matrix" in plain_name(file)]
    if (
        len(main) == 1
        and plain_name(main[0]) == "matrix.mtx"
        and len({str(_parent(file)) for file in found}) == 1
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
    """The file beside `matrix` that is named for that axis and shares most of the matrix's name."""
    matrix_words = set(_words(matrix))
    ranked = []
    for file in _visible(_parent(matrix)):
        words = _words(file)
        role = next((word for word in reversed(words) if word in _ROLES), None)
        if role is None or _ROLES[role] != axis or not plain_name(file).endswith((".tsv", ".txt", ".csv")):
            continue
        if role in ("rows", "cols") and "quants" not in words:  # only alevin's are known to be cells by genes
            continue
        words.remove(role)
        sample = {word for word in words if not _FILLER.fullmatch(word)}
        if sample <= matrix_words:
            ranked.append(((-len(sample), len(words), list(_ROLES).index(role)), file))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _nearest_matrices(folder: File) -> list[File]:
    folders = [folder]
    for _ in range(_DEPTH + 1):
        files = [file for inner in folders for file in _visible(inner)]
        unique: dict[str, File] = {}
        for file in filter(is_matrix_file, files):
            unique.setdefault(str(file).removesuffix(".gz"), file)  # one matrix, packed and unpacked
        if unique:
            return list(unique.values())
        folders = [file for file in files if file.is_dir()]
    return []


def _visible(folder: File) -> Iterator[File]:
    files: list[File] = list(folder.iterdir())
    return (file for file in sorted(files, key=str) if not file.name.startswith((".", "__MACOSX")))


def _parent(file: File) -> File:
    return file.parent  # type: ignore[return-value]


def _words(file: File) -> list[str]:
    return re.findall(r"[^\W_]+", plain_name(file).rpartition(".")[0])
