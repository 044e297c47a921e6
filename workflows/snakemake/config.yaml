# The sample sheet. Paths here start from where snakemake runs, and those in the sheet from its own folder.
samples: example_data/study/samples.csv

results: results

# The options of each step, as a list or as one string.
fit: [--batch, sample, --log-normalize]
report: []
impute: [--log-normalize]
