"""Arrays and groups in HDF5 or zarr, in the encodings of AnnData."""
