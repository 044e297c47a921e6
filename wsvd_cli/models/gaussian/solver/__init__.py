"""The fits of observed values: the start, the priors, and the steps for cells, genes and noise."""
