"""A study's cells and genes, with all that its samples say about them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Axis, Categories, Dataset
from wsvd_cli.io.parsed import Frame
from wsvd_cli.io.study.columns import merge_columns, overlay, stack_columns, take
from wsvd_cli.io.study.sheet import Sheet

SAMPLE, BARCODE = "sample", "barcode"


def frame_of(dataset: Dataset, axis: Axis) -> Frame:
    return Frame(dataset.labels(axis), {name: dataset.column(axis, name) for name in dataset.keys(axis)})


def study_cells(sheet: Sheet, datasets: Sequence[Dataset]) -> Frame:
    """Each sample's own columns, `sample`, and the sheet's. If any name repeats, all gain their sample's."""
    frames = [frame_of(dataset, "obs") for dataset in datasets]
    lengths = list(map(len, frames))
    samples = Categories(
        np.repeat(np.arange(len(frames), dtype=np.int32), lengths),
        np.array([sample.name for sample in sheet.samples], object),
    )
    own = stack_columns([frame.columns for frame in frames], lengths)
    given = {SAMPLE: samples} | {name: take(column, samples.codes) for name, column in sheet.columns.items()}
    columns = {SAMPLE: samples} | own | overlay(own, given, sheet.name)
    barcodes = np.concatenate([frame.names for frame in frames])
    if len(set(barcodes.tolist())) == len(barcodes):
        return Frame(barcodes, columns)
    names = _distinct(barcodes + "-" + samples.text())
    log.info(
        f"Cell names repeat, so each gains its sample's, as in {names[0]!r}. obs[{BARCODE!r}] has the old."
    )
    return Frame(names, columns | overlay(columns, {BARCODE: barcodes}, "the samples' cell names"))


def study_genes(samples: Sequence[str], frames: Sequence[Frame], rows: Sequence[Array]) -> Frame:
    """Genes named as in the first sample that has them. `rows` has their places in each sample, or -1."""
    names = np.empty(len(rows[0]), object)
    for frame, own in zip(frames[::-1], rows[::-1], strict=True):
        names[own >= 0] = frame.names[own[own >= 0]]
    holders: dict[str, dict] = {}
    for sample, frame, own in zip(samples, frames, rows, strict=True):
        renamed = not np.array_equal(frame.names[own[own >= 0]], names[own >= 0])
        for name, column in (({"other_name": frame.names} if renamed else {}) | frame.columns).items():
            holders.setdefault(name, {})[sample] = column, own
    merged = [merge_columns(name, by_sample) for name, by_sample in holders.items()]
    return Frame(names, {name: column for columns in merged for name, column in columns.items()})


def _distinct(names: Array) -> Array:
    """Number the second and later uses of a name, as anndata does."""
    taken, uses = set(names.tolist()), Counter[str]()
    for at, name in enumerate(names.tolist() if len(taken) < len(names) else ()):
        while uses[name] and names[at] in taken:
            names[at] = f"{name}-{uses[name]}"
            uses[name] += names[at] in taken
        taken.add(names[at])
        uses[name] += 1
    return names
