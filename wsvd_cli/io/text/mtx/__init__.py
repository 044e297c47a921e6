"""Matrix Market files with their labels."""
