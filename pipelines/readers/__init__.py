"""Finding input files, and reading each format into Arrow batches."""
