// One shell word, whatever the text holds. Give it a path's `name`, which Nextflow has not escaped.
def quoted(text) {
    return "'" + text.toString().replace("'", "'\\''") + "'"
}

// The lines of a sample sheet as shell words. Each row is a map of its columns, and gets its staged path.
def quotedSheet(rows, paths) {
    def staged = [rows, paths].transpose().collect { pair -> pair[0] + [path: pair[1]] }
    def header = staged[0].keySet().toList()
    def records = [header] + staged.collect { row -> header.collect { column -> row[column] } }
    return records.collect { fields -> quoted(fields.collect { field -> csvField(field) }.join(',')) }.join(' ')
}

def csvField(value) {
    return '"' + (value == null ? '' : value.toString()).replace('"', '""') + '"'
}
