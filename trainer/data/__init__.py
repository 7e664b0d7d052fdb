"""The reader as a `tf.data.Dataset`."""
