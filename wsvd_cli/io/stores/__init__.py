"""Formats that hold arrays: h5ad, zarr, h5mu, loom and 10x h5."""
