include { quoted } from '../quoted.nf'

process WSVD_REPORT {
    tag "${meta.id}"
    label 'process_single'

    input:
    tuple val(meta), path(fitted, stageAs: 'input/*')

    output:
    tuple val(meta), path("*.html"), emit: html
    path "versions.yml", emit: versions

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    def prefix = quoted(task.ext.prefix ?: meta.id)
    def source = quoted(fitted.name)
    def budget = task.memory ? "--memory ${task.memory.toBytes()}" : ''
    """
    wsvd report ${source} --output ./${prefix}.html --threads ${task.cpus} ${budget} ${args}

    printf '"%s":\\n    wsvd: %s\\n' '${task.process}' "\$(wsvd --version)" > versions.yml
    """

    stub:
    def prefix = quoted(task.ext.prefix ?: meta.id)
    """
    touch ./${prefix}.html

    printf '"%s":\\n    wsvd: %s\\n' '${task.process}' "\$(wsvd --version)" > versions.yml
    """
}
