"""The statistics. Everything here works on arrays and knows nothing of files or AnnData."""
