"""From the stored matrix to weighted blocks of cells, and products with them."""
