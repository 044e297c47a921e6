include { quoted; quotedSheet } from '../quoted.nf'

process WSVD_POISSONFIT {
    tag "${meta.id}"
    label 'process_medium'

    input:
    tuple val(meta), val(rows), path(counts, arity: '1..*', stageAs: 'input*/*')

    output:
    tuple val(meta), path("*.h5ad"), emit: h5ad
    tuple val(meta), path("*.json"), emit: record
    path "versions.yml", emit: versions

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    def prefix = quoted(task.ext.prefix ?: meta.id)
    def sheet = quotedSheet(rows, counts.collect { staged -> staged.name })
    def budget = task.memory ? "--memory ${task.memory.toBytes()}" : ''
    """
    printf '%s\\n' ${sheet} > samples.csv

    wsvd poisson-fit --samples samples.csv \\
        --output ./${prefix}.h5ad \\
        --log ./${prefix}.json \\
        --threads ${task.cpus} \\
        ${budget} \\
        ${args}

    printf '"%s":\\n    wsvd: %s\\n' '${task.process}' "\$(wsvd --version)" > versions.yml
    """

    stub:
    def prefix = quoted(task.ext.prefix ?: meta.id)
    """
    touch ./${prefix}.h5ad ./${prefix}.json

    printf '"%s":\\n    wsvd: %s\\n' '${task.process}' "\$(wsvd --version)" > versions.yml
    """
}
