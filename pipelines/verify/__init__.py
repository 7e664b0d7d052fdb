"""The job that checks every file of a dataset."""
