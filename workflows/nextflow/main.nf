// Fit and report on each sample: nextflow run workflows/nextflow --input samples.csv

include { WSVD_POISSONFIT } from './modules/wsvd/poissonfit/main.nf'
include { WSVD_REPORT } from './modules/wsvd/report/main.nf'

workflow {
    def sheet = file(params.input, checkIfExists: true)
    def samples = channel
        .of(sheet)
        .splitCsv(header: true, quote: '"')
        .map { row ->
            if (!row.sample || row.sample.contains('/') || row.sample.startsWith('.')) {
                error("The sample name '${row.sample}' cannot name a file.")
            }
            [[id: row.sample], sheet.parent.resolve(row.counts)]
        }

    WSVD_POISSONFIT(samples)
    WSVD_REPORT(WSVD_POISSONFIT.out.h5ad)

    WSVD_POISSONFIT.out.versions
        .mix(WSVD_REPORT.out.versions)
        .map { versions -> versions.text }
        .unique()
        .collectFile(name: 'versions.yml', storeDir: params.outdir)
}
