"""From typed features to TFRecord bytes and shard files, and back."""
