"""Text formats, and the scanner under them."""
