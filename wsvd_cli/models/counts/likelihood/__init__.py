"""The negative binomial likelihood and its derivatives on a block of cells."""
