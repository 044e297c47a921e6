"""Reading every supported format, and writing results safely."""
