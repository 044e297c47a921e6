"""Open a study: check that its samples have genes in common, read them, and say how they differ."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from wsvd_cli.engine.source import Array, MemorySource, RowSource, row_runs
from wsvd_cli.errors import DataError, UsageError, WsvdError
from wsvd_cli.events import log, note
from wsvd_cli.io.failures import listed
from wsvd_cli.io.ledger import note_read
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.study.columns import same
from wsvd_cli.io.study.dataset import UNSHARED, Study
from wsvd_cli.io.study.genes import GeneList, check_overlap, number_genes
from wsvd_cli.io.study.labels import frame_of, study_genes
from wsvd_cli.io.study.sample import OpenSample
from wsvd_cli.io.study.sheet import Sample, Sheet
from wsvd_cli.io.text.files import open_bytes
from wsvd_cli.io.text.mtx.finding import find_labels, find_matrix, is_matrix_file
from wsvd_cli.io.text.mtx.labels import read_labels
from wsvd_cli.io.workspace import Workspace

type Gaps = Literal["never", "always", "auto"]

_SAMPLES_NAMED = 5


def open_study(
    sheet: Sheet, options: ReadOptions, workspace: Workspace, layer: str | None = None, gaps: Gaps = "never"
) -> Study:
    """The samples as one data set, open until the workspace is cleaned up.

    `gaps` is whether a gene that a sample lacks becomes missing values. With "auto" it does unless the
    values are counts or mostly zeros, since then a cell's depth must be taken over the same genes in all.
    """
    if options.cell_labels:
        raise UsageError(
            "--cell-labels names the cells of one mtx file. Put each sample's list beside its matrix."
        )
    for sample in sheet.samples:
        if isinstance(sample.data, Path) and sample.data.is_file():
            note_read(sample.data, f"the sample {sample.name!r}")
    _allow_open_files(len(sheet.samples))
    samples, lists = _open_samples(sheet.samples, options, workspace), _GeneLists()
    frames = [lists.add(frame_of(sample.dataset, "var")) for sample in samples]
    places = _places(lists.numbers([sample.place for sample in samples], frames))
    genes = study_genes([sample.name for sample in samples], frames, list(places))
    with_gaps = gaps == "always" or (
        gaps == "auto" and bool((places < 0).any()) and any(_may_have_gaps(each, layer) for each in samples)
    )
    if not with_gaps:
        _check_shared(samples, places)
    _describe(samples, genes, places, with_gaps)
    return Study(sheet, samples, genes, places, with_gaps, layer, workspace)


class _GeneLists:
    """Samples mostly have the very same genes, which are then looked at once."""

    def __init__(self) -> None:
        self._distinct: list[tuple[Frame, GeneList]] = []

    def add(self, genes: Frame) -> Frame:
        """`genes`, or an equal frame that was added before."""
        for known, _ in self._distinct:
            if np.array_equal(known.names, genes.names) and known.columns.keys() == genes.columns.keys():  # noqa: SIM102
                if all(same(column, genes.columns[name]) for name, column in known.columns.items()):
                    return known
        no_cells = ParsedDataset(
            "", Frame.numbered(0), genes, MemorySource(np.empty((0, len(genes)))), "rows"
        )
        self._distinct.append((genes, GeneList.of(no_cells)))
        return genes

    def numbers(self, places: Sequence[str], frames: Sequence[Frame]) -> list[Array]:
        """The numbers of each frame's genes, once all are seen to overlap."""
        by_frame = {id(frame): genes for frame, genes in self._distinct}
        lists = [by_frame[id(frame)] for frame in frames]
        numbers = number_genes(lists)
        check_overlap(places, lists, numbers)
        return numbers


def _open_samples(samples: list[Sample], options: ReadOptions, workspace: Workspace) -> list[OpenSample]:
    """mtx files are slow to read and list their genes apart, so they wait until those are checked."""
    parsed: dict[bytes, Frame] = {}
    previews = [_listed_genes(sample, options, parsed) for sample in samples]
    opened = {
        at: OpenSample(samples[at], options, workspace) for at, genes in enumerate(previews) if not genes
    }
    if any(previews):
        lists = _GeneLists()
        frames = [
            lists.add(genes or frame_of(opened[at].dataset, "var")) for at, genes in enumerate(previews)
        ]
        lists.numbers([sample.place for sample in samples], frames)
    return [opened.get(at) or OpenSample(sample, options, workspace) for at, sample in enumerate(samples)]


def _listed_genes(sample: Sample, options: ReadOptions, parsed: dict[bytes, Frame]) -> Frame | None:
    """The genes of an mtx file, without its values. Any fault is left for the reader to report."""
    path = sample.data
    if isinstance(path, Path) and (is_matrix_file(path) or path.is_dir()) and path.suffix != ".zarr":
        with suppress(WsvdError, OSError):
            matrix = find_matrix(path, options.genome) if path.is_dir() else path
            if file := options.gene_labels or find_labels(matrix, "var"):
                with open_bytes(file) as stream:
                    content = stream.read()
                if content not in parsed:
                    parsed[content] = read_labels(file, "var", ())
                return parsed[content]
    return None


def _allow_open_files(count: int) -> None:
    """Every sample stays open, and some systems start a process with a limit of 256 files."""
    if sys.platform == "win32":  # which has no such limit
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * count + 200
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def _places(numbers: list[Array]) -> Array:
    """Samples × genes: the gene's column in that sample, or -1."""
    places = np.full((len(numbers), 1 + max(own.max() for own in numbers)), -1, np.int32)
    for row, own in zip(places, numbers, strict=True):
        row[own] = np.arange(len(own))
    return places


def _may_have_gaps(sample: OpenSample, layer: str | None) -> bool:
    source: RowSource = sample.matrix(layer)
    are_counts, nonzero = not sample.dataset.holds_intensities, 0
    for run in row_runs([source], 1):
        rows = source.read(run.start, run.stop)
        values = rows if isinstance(rows, np.ndarray) else rows.data
        if np.isnan(values).any():
            return True
        are_counts = are_counts and bool(np.all((values >= 0) & (values == np.floor(values))))
        nonzero += int(np.count_nonzero(values))
    is_full = 2 * nonzero > source.shape[0] * source.shape[1]
    return sample.dataset.holds_intensities or (is_full and not are_counts)


def _check_shared(samples: list[OpenSample], places: Array) -> None:
    shared = np.logical_and.accumulate(places >= 0).sum(axis=1)
    if not shared[-1]:
        raise DataError(
            f"{samples[int(shared.argmin())].place} has none of the genes that those before it share. "
            "Leave it out, or count every sample against one reference."
        )


def _describe(samples: list[OpenSample], genes: Frame, places: Array, with_gaps: bool) -> None:
    measured = places >= 0
    n_shared, n_cells = int(measured.all(axis=0).sum()), sum(sample.dataset.shape[0] for sample in samples)
    log.info(f"The study has {n_cells:,} cells in {len(samples):,} samples, which share {n_shared:,} genes.")
    facts = {
        sample.name: dict(zip(("cells", "genes"), sample.dataset.shape, strict=True)) for sample in samples
    }
    note("input", samples=facts, shared_genes=n_shared)
    if n_shared == len(genes):
        return
    groups: dict[bytes, list[int]] = {}
    for at in np.argsort(measured.sum(axis=1), kind="stable"):
        if not measured[at].all():
            groups.setdefault(measured[at].tobytes(), []).append(at)
    lacking = []
    for group in list(groups.values())[:_SAMPLES_NAMED]:
        names, absent = [repr(samples[at].name) for at in group], genes.names[~measured[group[0]]]
        lacking.append(f"{listed(names)} lack{'s' * (len(names) == 1)} {len(absent):,} ({listed(absent)})")
    outcome = (
        "There they count as missing."
        if with_gaps
        else f"They are not fitted, and their values are in obsm[{UNSHARED!r}] and not in X."
    )
    log.warning(
        f"{len(genes) - n_shared:,} of the {len(genes):,} genes are not in every sample: {'; '.join(lacking)}"
        f"{'; and so on' * (len(groups) > _SAMPLES_NAMED)}. {outcome}"
    )
