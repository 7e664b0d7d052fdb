"""What the commands and `train` show while they work, and when they end."""
