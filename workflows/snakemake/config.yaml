# Each sample's name and its counts, in any format that wsvd reads. Paths start from where snakemake runs.
samples:
  first: example_data/counts.h5ad
  second: example_data/tenx

results: results

# More options for each step, as a list or as one string.
fit: []
impute: [--log-normalize]
report: []
