"""What a run stores: its settings, its folder, its checkpoints and its metrics."""
