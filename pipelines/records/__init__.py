"""Encodes typed features as TFRecord shards, and scans and decodes such files."""
