"""The jobs that read raw rows, to make a dataset, a vocabulary or a schema."""
