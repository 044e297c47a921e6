"""The runner on a Dask cluster."""
