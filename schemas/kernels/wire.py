"""The tags of the protocol buffer fields in a `tf.train.Example`. A tag is a field's number and its wire type."""

FIELD_1, FIELD_2, FIELD_3 = 0x0A, 0x12, 0x1A
"""Fields that start with their size. In a Feature, these are the lists of bytes, of floats and of integers."""
ONE_FLOAT, ONE_INTEGER = 0x0D, 0x08
"""An element of a list that is not packed."""
SIZE_BYTES, INTEGER_BYTES = 5, 10
"""The longest varints of 32 and of 64 bits."""
