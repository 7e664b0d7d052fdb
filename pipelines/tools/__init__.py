"""The commands that look into a dataset that already exists."""
