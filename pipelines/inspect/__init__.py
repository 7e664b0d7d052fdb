"""Describing a dataset from its manifest."""
