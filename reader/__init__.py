"""Reads a dataset with neither Beam nor TensorFlow: verified blocks, the order of an epoch, and decoding."""
