"""What instruments and pipelines call things, as data. To support another tool, add its words here.

Strings are regular expressions unless their table says otherwise. Those for headings match in full, once
`squeezed`. No pattern may match a gene: each needs a number, a prefix or a whole word that no gene has.
"""

import re
from typing import NamedTuple


def squeezed(heading: str) -> str:
    """A heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", heading.lower())


# Features that are not genes


class Kind(NamedTuple):
    """How features of one kind are marked."""

    starts: str = ""  # of a name; \0 is its end
    ends: str = ""
    types: tuple[str, ...] = ()  # squeezed values of a column in TYPE_COLUMNS
    flags: tuple[str, ...] = ()  # squeezed headings of columns that hold one of FLAGGED


COSMX_PROBE = r"(?i:Neg.?Prb|Negative|System.?Control|False.?Code)[ _.-]?\d+\0"
CONTROLS = {
    "summary rows": Kind(
        starts=r"(?i:(X?__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)\0"  # HTSeq
        r"|__[a-z_]+\0"
        r"|N_(unmapped|multimapping|noFeature|ambiguous)\0"  # STAR
        r"|Unassigned_[A-Z][A-Za-z_]+\0"  # featureCounts
        r"|(unmapped|no_match|bad_struct|total_reads)\0)"  # CITE-seq-Count
    ),
    "spike-ins": Kind(
        starts=r"(g|ERCC_+)?(?i:ercc)[_.-]?00\d{3}(?!\d)|SIRV\d|RNA_SPIKE_|Biognosys\|"
        r"|(Spike|(?i:spike.?in))[ _.-]?\d+\0",
        types=("spikein", "spikeins", "ercc"),
    ),
    "control probes": Kind(
        starts=rf"{COSMX_PROBE}|(?i:blank)[ _.-]?\d+\0"  # and MERSCOPE
        r"|(?i:Neg(ative)?.?(Control|Probe).?(Probe|Codeword|\d)|(Unassigned|Deprecated).?Codeword)"
        r"|Intergenic_Region_|antisense_[A-Z]|DEPRECATED_ENS|NegProbe"  # Xenium and others
        r"|(NEG_[A-H]|POS_[A-F])[\0(]",
        types=(
            *("negativecontrolprobe", "negativecontrolcodeword", "blankcodeword", "unassignedcodeword"),
            *("deprecatedcodeword", "genomiccontrol", "negativeprobe", "blank"),
        ),
    ),
    "decoys": Kind(
        starts=r"REV__|(rev|REV|decoy|DECOY)_([a-z]+[|_]|[A-Z]\d[A-Z\d]{3}\d|ENS|[NX]P_)",
        flags=("reverse", "decoy", "isdecoy", "egisdecoy"),
    ),
    "contaminants": Kind(
        starts=r"CON__|(sp\||tr\|)?(contam_|CONTAMINANT_|(Cont|CONT|CON)_[A-Z]\d[A-Z\d]{3}\d|cRAP[\d_-])",
        flags=("potentialcontaminant", "contaminant", "iscontaminant"),
    ),
    "proteins only identified by site": Kind(flags=("onlyidentifiedbysite",)),
}
MODALITIES = {  # where there are no genes, the first that is present is fitted
    "peaks": Kind(types=("peaks", "peak", "atac")),
    "antibodies": Kind(
        starts=r"(ADT|CITE|anti|Anti)[_.:-][A-Za-z]|(adt|AB|Ab|prot)[_:][A-Za-z]|(Hu|Ms|HuMs)(Rt)?\.[A-Z]",
        ends=r"[|_. -]((?i:p.?Ab.?O)|\(Ab\)|(?<=_)(?i:ab)|ADT|adt|PROT|(?i:TotalSeq)[_.-]?[A-D]?)",
        types=("antibodycapture", "proteinexpression", "adt", "antibody", "ab", "abseq"),
    ),
    "sample tags": Kind(
        starts=r"HTO[_.-]?[\dA-H]|(?i:hashtag)[ _.-]?\d|CMO3\d\d\0|SampleTag\d",
        types=("multiplexingcapture", "hto"),
    ),
    "guides": Kind(types=("crisprguidecapture", "crispr", "grna", "sgrna")),
}
GENE_TYPES = ("geneexpression", "gex")  # beside one of these, every other type is left out
TYPE_COLUMNS = ("featuretypes", "featuretype", "featurebiotype", "modality")
PROTEIN_COLUMNS = ("protein", "proteins", "proteinids", "proteingroup", "pgproteingroups")  # a peptide's
FLAGGED = ("+", "true", "yes", "1")

# Labels, which show a table's orientation

CELL_LABEL = (
    r"(?<![A-Za-z])[ACGTN]{8,}(?![A-Za-z])|^(GSM|[SED]RR)\d{5}|[_.-][A-P][012]\d$"
    r"|(?i:^(cell|barcode|spot|sample|run|patient|donor|subject)[ _.-]?\d+$"
    r"|\.(raw|d|mzml|wiff|bam)$|\.PG\.|^LFQ.intensity.|MaxLFQ.Intensity$|^Reporter.intensity.)"
)
PROTEIN_LABEL = (
    r"(^|[|_])([OPQ]\d[A-Z\d]{3}\d|[A-NR-Z]\d([A-Z][A-Z\d]{2}\d){1,2})($|[|;_-])"  # UniProt
    r"|^(ENS[A-Z]*P\d{6}|[NXYW]P_\d{6}|[A-Z\d]+_(HUMAN|MOUSE|RAT|YEAST|ECOLI)\b)"
    r"|^_?[AC-IK-NP-TV-Y]{5,}[KR]_?\.?\d?$"  # a tryptic peptide
)
GENE_LABEL = (
    r"ENS[A-Z]*[GT]\d{6}|^(FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5}|[NX][MR]_\d{6}|chr\w+[:_-]\d+[_-]\d+$)"
    r"|^(ERCC-\d{5}|(?i:gene|feature|protein|peptide|metabolite)[ _.-]?\d+$)"
)
GENE_SYMBOL = (
    r"(?i)MT-(ND|CO|ATP|CYB)\d?|RP[LS]\d+[A-Z]?|LINC\d{5}|C\d+orf\d+|\w{7,}Rik|RP\d+-\d+[A-Z]\d+\.\d+"
    r"|A[CLP]\d{6}\.\d+|(SLC|ZNF|ZFP|TMEM|FAM|ABC[A-G]|ABHD|CCDC|ATP|NDUF[A-Z]|HLA-D[A-Z]+)\d+[A-Z]?\d*"
    r"|ACTB|GAPDH|MALAT1|B2M|XIST|XKR4|SOX17|NOC2L|ISG15|A1BG|A2M|AAAS|AACS|MS4A1|NKG7|LYZ|CD3[DEG]|CD79[AB]"
)
AMONG_GENES = rf"{CONTROLS['summary rows'].starts}|ERCC[_.-]00\d{{3}}|Neg(Prb|Control(Probe|Codeword))"

# Headings of a column of names

CELL_HEADING = r"(cell|barcode|cellbarcode|spot|obs|bc)s?(ids?|names?|index|wells)?|entityid"
SAMPLE_HEADING = r"(sample|patient|subject)s?(ids?|names?)?"
PROTEIN_HEADING = (
    r"(pg|majority)?(protein|peptide|uniprot)s?(groups?|accessions?|sequence)?(ids?|names?)?|pggenes"
)
GENE_HEADING = (
    r"(ensembl|entrez|hgnc|mgi)?(gene|feature|symbol|transcript|var|ensembl|entrez)s?"
    rf"(ids?|(short)?names?|symbols?)?|(metabolite|compound|lipid)s?(ids?|names?)?|{PROTEIN_HEADING}"
)
OTHER_HEADING = r"unnamed0|index|accession|(row|label)s?|(row|probe|snp|rs)?(id|name)s?"
NAMING_HEADINGS = (  # these name the rows wherever they stand, unless they repeat
    *("precursorid", "egprecursorid", "pepstrippedsequence"),
    *("pgproteingroups", "pgproteinaccessions", "proteingroup"),
)

# Headings of annotations that may hold numbers. Text needs no heading to be known.

CELL_ANNOTATION = (
    r"cell(id|index|type|label)?|barcode|fov(id)?|(sample|batch|plate|well|donor|patient|slide|run|entity)id"
    r"|batch|bregma|[xyz](centroid|coord|coordinate|pos|position|location|um|px)"
    r"|(seurat|assigned|graph)?clusters?(id|label)?|(leiden|louvain|rnasnnres).*|origident|celltypes?"
    r"|(umap|tsne)\d|intissue|pseudotime|sdim[xyz]|pxl(row|col)infullres"
    r"|(center|centre|centroid|coord|pos|spatial|global)[xyz]((global|local)(px|mm))?|(array|image)(row|col)"
    r"|(cell|nucleus)(area|size|volume)|n(counts?|features?|genes?|umis?|reads)(rna|adt|bycounts)?"
    r"|(log1[0p]?)?total(counts?|umis?|reads)(mt)?|(percent|pct|pctcounts)(mt|mito|ribo)"
    r"|sizefactors?|lib(rary)?size|(doublet|g2m)score|(min|max)[xy]"
)
GENE_ANNOTATION = (
    r"chr|chrom|chromosome(name)?|seqnames?|strand|(gene|tx|transcript|chrom)(start|end)(bp)?"
    r"|(start|end)position|(gene|transcript|effective|exon|protein|sequence)(length|len)(bp)?"
    r"|gc(content|percent)|percentage?gc(content)?|(entrez|ncbi)(gene)?(id)?|gene(id|name|symbol|(bio)?type)s?"
    r"|symbol|description|transcriptids?|basemean|log2?(fc|foldchange)|lfcse|[pq]value|padj|adjpval"
    r"|reverse|(potential)?contaminant|onlyidentifiedbysite|ibaq(peptides)?|molweightkda"  # MaxQuant
    r"|genes|protein(ids|names|group)|firstproteindescription"
    r"|proteotypic|precursorcharge|n(proteotypic)?sequences"  # DIA-NN
    r"|numberpsm|maxpepprob|referenceintensity|indistinguishableproteins"  # FragPipe
    r"|(total|unique|razor)(intensity|peptides|spectralcount)|(protein|toppeptide)probability"
    r"|pg(genes|protein[a-z]+|molecularweight|[pq]value|cscore|coverage)"  # Spectronaut
    r"|row(mz|retentiontime)"  # MZmine
)
# Plain words, which count only at the edge of a table, and only on their own axis: GC and MAX are genes.
_TOTALS = r"totals?|sum|grandtotal|mean|average|(row|col)(sum|mean)s?|id|index|unnamed\d+"
CELL_WORD = (
    rf"{_TOTALS}|area|volume|width|height|sample|plate|well|lane|slide|section|slice|region|donor|patient"
    r"|replicate|group|label|class|type|condition|treatment|tissue|age|sex|stage|day|time|timepoint|phase"
    r"|row|col|column|score|depth|perimeter|eccentricity|diameter"
)
GENE_WORD = (
    rf"{_TOTALS}|start|end|stop|pos|position|length|len|width|gc|median|min|max|sd|variance|fdr|score"
    r"|intensity|peptides|coverage|charge|mass|mw|mz|rt|retentiontime"
)
# Headings as written, which count likewise, and only where the other labels are not of the same make.
CELL_PHRASE = (
    r"(?i:\D*[ _.](id|index|tag|score|label|class|group|number|counts?|reads|area|size|volume|fraction|ratio)"
    r"|(num|pct|percent|frac|total|mean|median|max|min|log|log1p|log10)[ _.][a-z].+)"
    r"|n_[a-z].+|\D{3,}_[xyz]|PC_?\d+"
)
GENE_PHRASE = (
    r"(?i:\D*length\D*|\D*[ _.](id|start|end|size|len)"
    r"|(n|num|pct|total|mean|avg|average|median|max)[ _.](expr\D*|counts?|reads|cells|exons|tpm|cpm|fpkm))"
)
MARKER_GENE = r".*([gycrb]fp|tomato|cherry|scarlet|dsred|green|venus|luciferase|mycin|transgene|lacz).*"

# Tables with several columns for each sample

QUANTITIES = (  # the first that names some columns is read; its group is the sample; _ is a space, . or _
    r"LFQ_intensity_(.+)",  # MaxQuant
    r"Reporter_intensity_corrected_(\d+_.+)",
    r"Reporter_intensity_corrected_(\d+)",
    r"Reporter_intensity_(\d+_.+)",
    r"Reporter_intensity_(\d+)",
    r"Intensity_(?!.*_{3}\d$)(.+)",
    r"iBAQ_(?!peptides$)(.+)",
    r"(.+)_MaxLFQ_Intensity",  # FragPipe
    r"(.+)_MaxLFQ_Razor_Intensity",
    r"(.+)_Razor_Intensity",
    r"(?!(?:Total|Unique|Razor|Reference)_Intensity)(.+)(?<!_Total)(?<!_Unique)_Intensity",
    *(  # Spectronaut
        rf"(?:\[\d+\]_|X_\d+__)?(.+?)(?:\.(?:raw|d|wiff|htrms))?\.{quantity}"
        for quantity in (r"EG\.TotalQuantity.*", r"PEP\.Quantity", r"PG\.Quantity", r"PG\.MS2Quantity")
    ),
    r"Abundances_+\(?Normalized\)?:?_+(F\d.+)",  # Proteome Discoverer
    r"Abundance:?_+(F\d.+)",
)
RUN_FILE = r"(?i)(?:.*[/\\])?(.+)\.(?:raw|d|dia|mzml|wiff)"  # as DIA-NN names samples
RIVAL_QUANTITIES = (  # a table with two of these for each sample, and none of the above, needs --columns
    r"(?i)(?<![a-z])(count|tpm|fpkm|rpkm|cpm|quantity|qvalue|ibaq)s?(?![a-z])"
)
SILAC = r"Ratio.[HM].[LM]([ ._].*)?"

# Reports with a line for each measurement, by squeezed headings

LONG_REPORT = {  # Spectronaut's: the first heading of each role that is present
    "sample": ("rfilename", "rlabel"),
    "protein": ("pgproteingroups", "pgproteinaccessions", "pgproteinnames", "pggenes"),
    "value": ("pgquantity", "pgms2quantity", "pgms1quantity"),
    "decoy": ("egisdecoy",),
}
RUN_ANNOTATION = r"r(condition|replicate|fraction|label)"
PROTEIN_ANNOTATION = r"pg(genes|protein(accessions|names|descriptions)|organisms|molecularweight)"
OTHER_REPORTS = {
    ("run", "precursorid"): "Give DIA-NN's report.pg_matrix.tsv",
    ("rawfile", "sequence"): "Give MaxQuant's proteinGroups.txt",
    ("spectrum", "hyperscore"): "Give FragPipe's combined_protein.tsv",
    ("rfilename",): "Export it again from Spectronaut with PG.ProteinGroups and PG.Quantity",
}

# Words in the names of an mtx file and its label files

LABEL_FILES = {  # in order of preference
    **dict.fromkeys(("barcodes", "barcode", "cells", "cell", "cellnames", "rows"), "obs"),
    **dict.fromkeys(("features", "feature", "genes", "gene", "genenames", "cols", "peaks"), "var"),
}
FILLER = r"all|metadata|names?|ids?|list|matrix|mtx|mat|counts?"
MATRIX_KIND = (  # several matrices of one sample, which may share its labels
    r"(un)?spliced|ambiguous|mature|nascent|total|uniqueandmult|em|uniform|rescue|propunique"
    r"|umis?|dge|rna|gex|adt|hto|atac|norm|normali[sz]ed"
)
