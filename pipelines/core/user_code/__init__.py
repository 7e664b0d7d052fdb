"""A user's transform: telling whether it has changed, and carrying it to workers."""
