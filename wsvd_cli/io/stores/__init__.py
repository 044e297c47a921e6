"""Formats that hold arrays: h5ad, zarr and 10x h5."""
