"""A fit in an AnnData: the names of its slots, and how it is written there and read back."""
