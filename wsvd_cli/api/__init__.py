"""Data set in, model called, slots written."""
