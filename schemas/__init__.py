"""What all the other packages share: the dataset format of docs/format.md, text rules, file access and kernels."""

__version__ = "0.2.0"
"""A dataset records it. A repeated command trusts only a dataset of its own version without converting it again."""
