"""The start, the priors and the steps that fit the count model."""
