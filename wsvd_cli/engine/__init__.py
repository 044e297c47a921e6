"""Blocks of cells, the sweep over them, the iteration loop and small linear algebra."""
