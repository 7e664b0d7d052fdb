"""What the jobs share about a dataset: identifying its inputs, committing it, and reading it back."""
