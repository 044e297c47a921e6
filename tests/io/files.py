"""One small count matrix, and ways to save it as other tools do."""

import gzip
import zipfile
from compression import zstd
from typing import NamedTuple

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

_rng = np.random.default_rng(0)
_groups = _rng.gamma(0.7, 4, size=(3, 24))
COUNTS = _rng.poisson(_groups[np.arange(45) % 3]).astype(np.float32)
COUNTS[3, 5] = 100_000
CELLS = ["".join(_rng.choice(list("ACGT"), 16)) + "-1" for _ in range(len(COUNTS))]
GENES = [f"Sym{number}" for number in range(COUNTS.shape[1])]
IDS = [f"ENSG{number:011}" for number in range(len(GENES))]


class Read(NamedTuple):
    values: np.ndarray
    cells: list
    genes: list


def dense(source):
    rows = source.read(0, source.shape[0])
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def save(path, text):
    """Write text exactly as given, compressed if the name says so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compress = {".gz": gzip.compress, ".zst": zstd.compress}.get(path.suffix.lower(), bytes)
    path.write_bytes(compress(text.encode()))
    return path


def lines(*columns, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def as_r_writes(value):
    return "1e+05" if value == 100_000 else f"{value:g}"


def mtx_text(matrix, kind="integer", comment="%"):
    rows, columns = np.nonzero(matrix)
    head = f"%%MatrixMarket matrix coordinate {kind} general\n{comment}\n"
    size = f"{matrix.shape[0]} {matrix.shape[1]} {len(rows)}\n"
    return head + size + lines(rows + 1, columns + 1, map(as_r_writes, matrix[rows, columns]), separator=" ")


def table_text(matrix, rows, columns, separator=",", corner="", quote="", number=as_r_writes):
    """`corner` None leaves the header one field short."""
    header = [*([] if corner is None else [corner]), *columns]
    text = separator.join(f"{quote}{name}{quote}" for name in header) + "\n"
    for name, values in zip(rows, matrix, strict=True):
        text += separator.join([f"{quote}{name}{quote}", *map(number, values)]) + "\n"
    return text


def adata(matrix=None, **slots):
    frames = {"obs": pd.DataFrame(index=CELLS), "var": pd.DataFrame(index=GENES)}
    return anndata.AnnData(sparse.csr_matrix(COUNTS) if matrix is None else matrix, **(frames | slots))


def h5ad(folder, matrix=None, compression=None, **slots):
    adata(matrix, **slots).write_h5ad(folder / "counts.h5ad", compression=compression)
    return folder / "counts.h5ad"


def zarr(folder, matrix=None, **slots):
    adata(matrix, **slots).write_zarr(folder / "counts.zarr")
    return folder / "counts.zarr"


def unsorted():
    matrix = sparse.csr_matrix(COUNTS[:, ::-1])
    return sparse.csr_matrix((matrix.data, len(GENES) - 1 - matrix.indices, matrix.indptr), COUNTS.shape)


def cell_ranger_3(folder, prefix="", suffix=".gz", matrix=COUNTS.T, types=None):
    save(folder / f"{prefix}matrix.mtx{suffix}", mtx_text(matrix))
    save(folder / f"{prefix}barcodes.tsv{suffix}", lines(CELLS))
    save(folder / f"{prefix}features.tsv{suffix}", lines(IDS, GENES, types or ["Gene Expression"] * len(IDS)))
    return folder


def cell_ranger_2(folder, genome="hg19"):
    save(folder / genome / "matrix.mtx", mtx_text(COUNTS.T))
    save(folder / genome / "barcodes.tsv", lines(CELLS))
    save(folder / genome / "genes.tsv", lines(IDS, GENES))
    return folder


def cell_ranger_h5(folder, genomes=None, groups=("matrix",)):
    matrix = unsorted()
    with h5py.File(folder / "counts.h5", "w") as file:
        file.attrs["chemistry_description"] = "Single Cell 3' v3"
        for name in groups:
            group = file.create_group(name)
            group.create_dataset("data", data=matrix.data.astype("i4"), compression="gzip", shuffle=True)
            group.create_dataset(
                "indices", data=matrix.indices.astype("i8"), compression="gzip", chunks=(50,)
            )
            group["indptr"], group["shape"] = matrix.indptr, COUNTS.T.shape
            labels = {"barcodes": CELLS, "gene_names": GENES, "genes": IDS}
            if name == "matrix":
                labels = {"barcodes": CELLS, "features/name": GENES, "features/id": IDS}
                labels["features/genome"] = genomes or ["GRCh38"] * len(IDS)
            for key, names in labels.items():
                group[key] = np.array(names, dtype="S")
    return folder / "counts.h5"


def starsolo(folder):
    cell_ranger_3(folder, suffix="")
    save(folder / "features.tsv", lines(IDS, GENES))
    save(folder / "UniqueAndMult-EM.mtx", mtx_text(COUNTS.T + 0.25, "real"))
    return folder


def geo(folder):
    cell_ranger_3(folder, "GSM12_tumour_", matrix=COUNTS.T + 1)
    save(folder / "GSM12_tumour_barcodes.tsv.gz", lines(CELLS[::-1]))
    (folder / "GSM12_tumour_features.tsv.gz").unlink()
    save(folder / "GSE9_genes.txt.gz", lines(GENES))
    save(folder / "GSM1_tumour_barcodes.tsv", lines(CELLS))
    return save(folder / "GSM1_tumour_matrix.mtx.gz", mtx_text(COUNTS))


def kallisto(folder):
    save(folder / "cells_x_genes.barcodes.txt", lines(CELLS))
    save(folder / "cells_x_genes.genes.txt", lines(GENES))
    save(folder / "cells_x_genes.genes.names.txt", lines(IDS))
    return save(folder / "cells_x_genes.mtx", mtx_text(COUNTS, "real"))


def alevin_fry(folder, usa_mode=False):
    third = COUNTS // 3
    matrix = np.hstack([COUNTS - 3 * third, 2 * third, third]) if usa_mode else COUNTS
    suffixes = ("", "-U", "-A") if usa_mode else ("",)
    save(folder / "alevin/quants_mat.mtx", mtx_text(matrix, "real"))
    save(folder / "alevin/quants_mat_rows.txt", lines(CELLS))
    save(folder / "alevin/quants_mat_cols.txt", lines([gene + end for end in suffixes for gene in GENES]))
    return folder


def parse(folder, name="count_matrix.mtx"):
    save(folder / name, mtx_text(COUNTS))
    genes = lines(IDS, GENES, ["hg38"] * len(IDS), separator=",")
    save(folder / "all_genes.csv", "gene_id,gene_name,genome\n" + genes)
    cells = lines(CELLS, ["a", "NA", ""] * 15, range(45), ["01", "02", "10"] * 15, separator=",")
    save(folder / "cell_metadata.csv", "bc_wells,sample,tscp_count,well\n" + cells)
    return folder


def bd_zip(folder):
    with zipfile.ZipFile(folder / "sample_MEX.zip", "w") as archive:
        for file in cell_ranger_3(folder / "unpacked").iterdir():
            archive.write(file, file.name)
            archive.writestr(f"__MACOSX/._{file.name}", b"\0")
    return folder / "sample_MEX.zip"


def labels_from_r(folder):
    save(folder / "counts.mtx", mtx_text(COUNTS.T).replace("\n", "\r\n"))
    save(folder / "cells.csv", '"","x"\n' + "".join(f'"{n}","{cell}"\n' for n, cell in enumerate(CELLS, 1)))
    rows = "".join(f'"{n}" "{IDS[n - 1]}" "{gene}"\n' for n, gene in enumerate(GENES, 1))
    save(folder / "genes.txt", '"V1" "V2"\n' + rows)
    return folder


def dense_mtx(folder):
    head = f"%%MatrixMarket matrix array real general\n{len(GENES)} {len(CELLS)}\n"
    return save(cell_ranger_3(folder, suffix="") / "matrix.mtx", head + lines(COUNTS.ravel()))


def feature_counts(folder):
    rows = [f"{gene}\tchr1;chr1\t1;50\t20;90\t+;+\t61" for gene in GENES]
    text = table_text(COUNTS.T, rows, CELLS, "\t", "Geneid\tChr\tStart\tEnd\tStrand\tLength")
    return save(
        folder / "counts.txt", '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a"\n' + text
    )


def _table(name, change=str, **style):
    return lambda folder: save(folder / name, change(table_text(COUNTS.T, GENES, CELLS, **style)))


def _bd_table(folder):
    preamble = "####################\n## BD Targeted Analysis Pipeline Version 1.9\n## Sample: a, b\n####\n"
    return save(folder / "MolsPerCell.csv", preamble + table_text(COUNTS, CELLS, GENES, corner="Cell_Index"))


_EMPTY_ROW = "," * len(CELLS) + "\n"
WRITERS = {
    "h5ad CSR": h5ad,
    "h5ad CSC": lambda folder: h5ad(folder, sparse.csc_matrix(COUNTS)),
    "h5ad dense": lambda folder: h5ad(folder, COUNTS.astype(np.float64)),
    "h5ad gzip integers": lambda folder: h5ad(folder, sparse.csr_matrix(COUNTS, dtype="u4"), "gzip"),
    "h5ad lzf unsorted": lambda folder: h5ad(folder, unsorted(), "lzf"),
    "zarr CSR": zarr,
    "zarr CSC": lambda folder: zarr(folder, sparse.csc_matrix(COUNTS)),
    "zarr dense": lambda folder: zarr(folder, COUNTS),
    "Cell Ranger 2": cell_ranger_2,
    "Cell Ranger 3": cell_ranger_3,
    "mtx zstd": lambda folder: cell_ranger_3(folder, suffix=".zst"),
    "Cell Ranger 2 h5": lambda folder: cell_ranger_h5(folder, groups=["hg19"]),
    "Cell Ranger 3 h5": cell_ranger_h5,
    "STARsolo": starsolo,
    "GEO": geo,
    "kallisto": kallisto,
    "alevin-fry": alevin_fry,
    "alevin-fry USA": lambda folder: alevin_fry(folder, usa_mode=True),
    "Parse": parse,
    "Parse DGE": lambda folder: parse(folder, "DGE.mtx"),
    "BD zip": bd_zip,
    "BD table": _bd_table,
    "mtx with labels from R": labels_from_r,
    "mtx array": dense_mtx,
    "featureCounts": feature_counts,
    "write.csv": _table("counts.csv", quote='"'),
    "write.table": _table("counts.txt", separator=" ", corner=None, quote='"'),
    "write.csv2": _table("counts.csv", separator=";", quote='"', number=lambda value: f"{value:.0f},0"),
    "tabs gzipped": _table("counts.tsv.gz", separator="\t", corner=None),
    "table zstd": _table("counts.csv.zst"),
    "savetxt digits": _table("counts.csv", corner="# gene", number="{:.18e}".format),
    "BOM and CRLF": _table("COUNTS.CSV", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "CR": _table("counts.csv", lambda text: text.replace("\n", "\r")),
    "trailing empty rows": _table("counts.csv", lambda text: text + _EMPTY_ROW * 3 + "\n"),
    "trailing separators": _table("counts.csv", lambda text: text.replace("\n", ",,\n")),
    "title": _table("counts.csv", lambda text: "UMI counts, run 7\n\n" + text),
    "padded title": _table("counts.csv", lambda text: "UMI counts" + _EMPTY_ROW + _EMPTY_ROW + text),
    "no last newline": _table("counts.csv", str.rstrip),
    "padded and quoted numbers": _table("counts.csv", number=' "{:.0f}"'.format),
}
