"""From a reader's columns to typed features: schemas, inference, conversion and statistics."""
