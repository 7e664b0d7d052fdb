"""Runs a list of steps as a Beam graph. It is given the steps, and knows none of them."""
