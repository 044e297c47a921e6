"""Results written beside all that the input held."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import h5py
import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Annotations, Dataset, LayerStream, NewX
from wsvd_cli.io.elements.editing import make_plain, replacing
from wsvd_cli.io.elements.encoding import mark, write_element, write_rows
from wsvd_cli.io.elements.store import open_for_writing
from wsvd_cli.io.ledger import same_file
from wsvd_cli.io.write.atomic import atomic
from wsvd_cli.io.write.export import write_csv
from wsvd_cli.io.write.replacing import keeping_values

BAND_ENTRIES = 2**22


def write_h5ad(dataset: Dataset, annotations: Annotations, path: Path) -> None:
    """Write the data set with the annotations added. `path` may be the input itself."""
    with atomic(path) as temporary:
        dataset.save(temporary)
        with open_for_writing(temporary, existing=True) as file:
            for name in dict.fromkeys(group for group, _ in annotations.values):
                values = {key: value for (group, key), value in annotations.values.items() if group == name}
                _write_values(file, name, values)
            if annotations.layers:
                _write_layers(file, annotations.layers, dataset.shape)
            if annotations.x:
                _write_x(file, annotations.x)
            make_plain(file)


def write_table(dataset: Dataset, chunks: Iterable[Array], path: Path, genes: Array | None = None) -> None:
    """Write runs of rows, cells × `genes` (indices; all by default), as CSV in the input's orientation."""
    cell_names, gene_names = dataset.labels("obs"), dataset.labels("var")
    gene_names = gene_names if genes is None else gene_names[genes]
    if same_file(Path(dataset.name), path):
        chunks = keeping_values(chunks, dataset.matrix(), path)
    if dataset.cells_in == "rows":
        write_csv(path, [dataset.corner, *gene_names], cell_names, chain.from_iterable(chunks))
    else:
        rows = _transposed(chunks, (len(cell_names), len(gene_names)), path.parent)
        write_csv(path, [dataset.corner, *cell_names], gene_names, rows)


def sd_path(path: Path) -> Path:
    """Where a table's standard deviations go: filled.csv.gz gives filled_sd.csv.gz."""
    endings = "".join(path.suffixes[-2:] if path.suffix.lower() == ".gz" else path.suffixes[-1:])
    return path.with_name(f"{path.name.removesuffix(endings)}_sd{endings}")


def _write_values(file: h5py.File, name: str, values: dict[str, Any]) -> None:
    with replacing(file, name, values) as group:
        for key, value in values.items():
            if value is not None:
                write_element(group, key, value)


def _write_x(file: h5py.File, new: NewX) -> None:
    with replacing(file, "layers", [*new.layers, *filter(None, [new.old_to])]) as group:
        if new.old_to:
            group[new.old_to] = file["X"]
        file.pop("X", None)
        for name, source in new.layers.items():
            write_rows(group, name, source)
    write_rows(file, "X", new.values, new.threads)


def _write_layers(file: h5py.File, stream: LayerStream, shape: tuple[int, int]) -> None:
    with replacing(file, "layers", stream.names) as group:
        stream.pour(
            {name: mark(group.create_dataset(name, shape, stream.dtype), "array") for name in stream.names}
        )


def _transposed(chunks: Iterable[Array], shape: tuple[int, int], folder: Path) -> Iterator[Array]:
    """Each gene's values. The chunks go to a nameless file, genes first, and come back in bands of genes."""
    n_cells, n_genes = shape
    with TemporaryFile(dir=folder) as file:
        tiles = []
        for chunk in chunks:
            tiles.append((file.tell(), len(chunk), chunk.dtype))
            file.write(chunk.T.tobytes())
        step = max(1, BAND_ENTRIES // n_cells)
        for first in range(0, n_genes, step):
            height, band = min(step, n_genes - first), []
            for position, width, dtype in tiles:
                file.seek(position + first * width * dtype.itemsize)
                band.append(
                    np.frombuffer(file.read(height * width * dtype.itemsize), dtype).reshape(height, width)
                )
            yield from np.hstack(band)
