// Fit a study's samples together, and report on the fit: nextflow run workflows/nextflow --input samples.csv

include { WSVD_POISSONFIT } from './modules/wsvd/poissonfit/main.nf'
include { WSVD_REPORT } from './modules/wsvd/report/main.nf'

// The headings sample and path in lower case, and none with a byte-order mark.
def heading(text) {
    def plain = text.replace('\uFEFF', '').trim()
    return plain.toLowerCase() in ['sample', 'path'] ? plain.toLowerCase() : plain
}

workflow {
    def sheet = file(params.input, checkIfExists: true)
    def study = channel
        .of(sheet)
        .splitCsv(header: true, quote: '"')
        .map { row -> row.collectEntries { column, value -> [heading(column), value] } }
        .filter { row -> row.values().any { value -> value } }
        .toList()
        .map { rows ->
            if (!rows || !rows.every { row -> row.sample && row.path }) {
                error("${sheet} must be comma-separated, with a sample and a path in every row under the header sample,path.")
            }
            [[id: 'study'], rows, rows.collect { row -> file(sheet.parent.resolve(row.path), glob: false, checkIfExists: true) }]
        }

    WSVD_POISSONFIT(study)
    WSVD_REPORT(WSVD_POISSONFIT.out.h5ad)

    WSVD_POISSONFIT.out.versions
        .mix(WSVD_REPORT.out.versions)
        .map { versions -> versions.text }
        .unique()
        .collectFile(name: 'versions.yml', storeDir: params.outdir)
}
