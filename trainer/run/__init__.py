"""A run's settings, folder, checkpoints and metrics, and the callbacks through which it reports."""
