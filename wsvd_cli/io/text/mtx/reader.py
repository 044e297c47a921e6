"""An mtx file with its labels, as Cell Ranger, STARsolo, kallisto, alevin-fry and Parse write them."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.assembly import Assembler, Entries
from wsvd_cli.io.checks import check_shape
from wsvd_cli.io.dataset import Axis, Orientation
from wsvd_cli.io.genomes import genes_of_genome
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.sources import select_columns
from wsvd_cli.io.text.files import File, open_bytes, plain_name
from wsvd_cli.io.text.mtx.entries import Header, read_entries, read_header
from wsvd_cli.io.text.mtx.finding import find_labels, parent
from wsvd_cli.io.text.mtx.labels import read_labels
from wsvd_cli.io.workspace import Workspace

_MAX_UNNAMED = 10**6
_SPLICING = {"spliced": "", "unspliced": "-U", "ambiguous": "-A"}
_NOUNS = {"obs": "cell", "var": "gene"}


def read_mtx(file: File, options: ReadOptions, workspace: Workspace) -> ParsedDataset:
    """Read a matrix, turned so that the lengths of its label files fit."""
    options.refuse_columns(file)
    with open_bytes(file) as stream:
        header = read_header(file, stream)
        cells, genes, cells_in = _read_axes(header, options)
        shape = header.shape if cells_in == "rows" else header.shape[::-1]
        kept = _genes_to_keep(file, genes, options.genome)
        folded = _splicing_genes(genes, shape[1])
        assembler, summed = Assembler(str(file), workspace), Assembler(str(file), workspace)
        for rows, columns, values in read_entries(header, stream, workspace.threads):
            entries = Entries.placed(rows, columns, values, cells_in)
            assembler.add(entries)
            if folded:
                summed.add(entries._replace(genes=entries.genes % len(folded)))
    matrix = assembler.finish(shape)
    if kept is not None and not folded:
        genes, matrix = genes.take(kept), select_columns(matrix, kept)
    if not folded:
        return ParsedDataset(str(file), cells, genes, matrix, cells_in)
    log.info("Added up each gene's spliced, unspliced and ambiguous counts. The three are kept as layers.")
    parts = np.split(np.arange(shape[1]), len(_SPLICING))
    layers = {name: select_columns(matrix, part) for name, part in zip(_SPLICING, parts, strict=True)}
    total = summed.finish((shape[0], len(folded)))
    return ParsedDataset(str(file), cells, folded, total, cells_in, layers=layers)


def _genes_to_keep(file: File, genes: Frame, genome: str | None) -> Array | None:
    """Cell Ranger 2 gives each genome a folder. Later versions put them in one matrix."""
    if "genome" not in genes.columns and parent(file).name == genome:
        return None
    return genes_of_genome(str(file), genes, genome)


def _read_axes(header: Header, options: ReadOptions) -> tuple[Frame, Frame, Orientation]:
    given: dict[Axis, File | None] = {"obs": options.cell_labels, "var": options.gene_labels}
    files = {axis: file or find_labels(header.file, axis) for axis, file in given.items()}
    for axis, file in files.items():
        if file is None and options.cells_in is None:
            raise DataError(
                f"Found no file of {_NOUNS[axis]} names beside {header.file}, such as "
                f"{'barcodes' if axis == 'obs' else 'features'}.tsv. Name it with --{_NOUNS[axis]}-labels, "
                f"or give --cells-in rows or columns to have the {_NOUNS[axis]}s numbered."
            )
    frames = {axis: read_labels(file, axis, header.shape) for axis, file in files.items() if file is not None}
    cells_in = _orientation(header, files, frames, options.cells_in)
    n_cells, n_genes = header.shape if cells_in == "rows" else header.shape[::-1]
    check_shape(str(header.file), (n_cells, n_genes))
    cells = frames.get("obs") or _numbered(header, "obs", n_cells)
    return cells, frames.get("var") or _numbered(header, "var", n_genes), cells_in


def _orientation(
    header: Header, files: dict[Axis, File | None], frames: dict[Axis, Frame], given: Orientation | None
) -> Orientation:
    def fits(way: Orientation) -> bool:
        n_cells, n_genes = header.shape if way == "rows" else header.shape[::-1]
        usa_mode = way == "rows" and plain_name(header.file).endswith("quants_mat.mtx")
        allowed = {"obs": [n_cells], "var": [n_genes, n_genes / len(_SPLICING)] if usa_mode else [n_genes]}
        return all(len(frame) in allowed[axis] for axis, frame in frames.items())

    ways: list[Orientation] = [given] if given else ["rows", "columns"]
    ways = list(filter(fits, ways))
    size = f"{header.shape[0]:,} rows and {header.shape[1]:,} columns"
    if not ways:
        counts = " and ".join(
            f"{files[axis]} names {len(frame):,} {_NOUNS[axis]}s" for axis, frame in frames.items()
        )
        remedy = f"Check --cells-in {given}, or name" if given else "Name"
        raise DataError(
            f"{header.file} has {size}, but {counts}. "
            f"{remedy} the right files with --cell-labels and --gene-labels."
        )
    if len(ways) == 1:
        return ways[0]
    if files["obs"] and plain_name(files["obs"]).endswith(
        (".barcodes.txt", "_rows.txt", "cell_metadata.csv")
    ):
        return "rows"  # kallisto, alevin-fry and Parse
    if "metadata_json" in header.comments or (len(frames) == 2 and plain_name(header.file) == "matrix.mtx"):
        return "columns"  # Cell Ranger and STARsolo
    raise DataError(
        f"{header.file} has {size}, so either could be the cells. Give --cells-in rows or columns."
    )


def _numbered(header: Header, axis: Axis, length: int) -> Frame:
    noun = _NOUNS[axis]
    if length > max(_MAX_UNNAMED, header.entries):
        raise DataError(
            f"{header.file} claims {length:,} {noun}s for {header.entries:,} entries. "
            f"If that is right, name them with --{noun}-labels."
        )
    log.warning(f"Found no file of {noun} names beside {header.file}, so the {noun}s are numbered from 0.")
    return Frame.numbered(length)


def _splicing_genes(features: Frame, n_columns: int) -> Frame | None:
    """The genes, if the matrix has three columns for each, as in alevin-fry's USA mode."""
    if len(features) < n_columns:  # early versions list each gene once
        return features
    names = features.names[: n_columns // len(_SPLICING)]
    if not features.names[-1].endswith("-A"):
        return None
    expected = np.concatenate([names + suffix for suffix in _SPLICING.values()])
    return features.take(np.arange(len(names))) if np.array_equal(features.names, expected) else None
