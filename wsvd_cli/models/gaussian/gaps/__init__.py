"""Why values are missing: because they are low, or because a run did not measure the gene."""
