"""The negative binomial likelihood and its derivatives on a block of cells.

`parameters.py` lays out the predictor, and `plain.py` has the formulas. `tiled.py` gets the same sums faster.
"""
