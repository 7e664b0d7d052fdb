"""Staged rows: rows that are computed once, and kept as Arrow data in the work folder for the later passes."""
