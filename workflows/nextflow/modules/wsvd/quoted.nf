// One shell word, whatever the text holds. Give it a path's `name`, which Nextflow has not escaped.
def quoted(text) {
    return "'" + text.toString().replace("'", "'\\''") + "'"
}
