"""Turning a reader's columns into typed features: selection, inference, conversion and statistics."""
