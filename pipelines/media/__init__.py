"""Turning image and audio files into the values that a dataset stores."""
