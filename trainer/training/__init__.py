"""Training: the devices, the compiled step, the loop and evaluation."""
