"""What a finished fit says of entries, new cells and further genes."""
