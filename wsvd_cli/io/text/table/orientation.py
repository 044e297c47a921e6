"""What a table's labels say about which way round it lies."""

import re
from collections.abc import Sequence

from wsvd_cli.io.dataset import Orientation

_CELL = re.compile(r"(?<![A-Za-z])[ACGTN]{8,}(?![A-Za-z])|^(?i:cell|barcode|spot)[ _.-]?\d+$")
_GENE_ID = re.compile(
    r"ENS[A-Z]*[GT]\d{6}|^(FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5}|[NX][MR]_\d{6}|chr\w+[:_-]\d+[_-]\d+$)"
    r"|^(?i:gene|feature)[ _.-]?\d+$"
)
_GENE_SYMBOL = re.compile(
    r"MT-(ND|CO|ATP|CYB)\d?|RP[LS]\d+[A-Z]?|LINC\d{5}|C\d+orf\d+|\w{7,}Rik|RP\d+-\d+[A-Z]\d+\.\d+"
    r"|A[CLP]\d{6}\.\d+|(SLC|ZNF|ZFP|TMEM|FAM|ABC[A-G]|ABHD|CCDC|ATP|NDUF[A-Z]|HLA-D[A-Z]+)\d+[A-Z]?\d*"
    r"|ACTB|GAPDH|MALAT1|B2M|XIST|XKR4|SOX17|NOC2L|ISG15|A1BG|A2M|AAAS|AACS|MS4A1|NKG7|LYZ|CD3[DEG]|CD79[AB]",
    re.IGNORECASE,
)
_CELL_HEADING = re.compile(r"(cell|barcode|cellbarcode|spot|obs|bc)s?(ids?|names?|index|wells)?")
_GENE_HEADING = re.compile(
    r"(ensembl|entrez|hgnc|mgi)?(gene|feature|symbol|transcript|protein|peptide|var|ensembl|entrez)s?"
    r"(ids?|(short)?names?|symbols?)?"
)
_OTHER_HEADING = re.compile(r"unnamed0|index|(sample|row|label)s?|(row|sample|probe|snp|rs)?(id|name)s?")
_ENOUGH_LABELS = 5000


def squeezed(heading: str) -> str:
    """A heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", heading.lower())


def is_heading(field: str) -> bool:
    """Whether this is what people call a column of names."""
    word = squeezed(field)
    return any(words.fullmatch(word) for words in (_CELL_HEADING, _GENE_HEADING, _OTHER_HEADING))


def orientation_of(corner: str, rows: Sequence[str], columns: Sequence[str]) -> Orientation | None:
    """Where the cells are, going by the labels or else by the corner field; None with no clear evidence."""
    evidence = _leaning(rows) - _leaning(columns)
    if not evidence:
        word = squeezed(corner)
        evidence = bool(_CELL_HEADING.fullmatch(word)) - bool(_GENE_HEADING.fullmatch(word))
    return "rows" if evidence > 0 else "columns" if evidence < 0 else None


def _leaning(labels: Sequence[str]) -> int:
    """1 for the names of cells, -1 for those of genes, and 0 where it cannot be told."""
    sample = labels[:: 1 + len(labels) // _ENOUGH_LABELS]
    if 2 * sum(bool(_CELL.search(label)) for label in sample) > len(sample):
        return 1
    if 2 * sum(bool(_GENE_ID.search(label)) for label in sample) > len(sample):
        return -1
    return -(sum(bool(_GENE_SYMBOL.fullmatch(label)) for label in sample) >= max(2, len(sample) // 100))
