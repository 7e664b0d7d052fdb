"""The tags of the protocol buffer fields in a `tf.train.Example`. A tag is a field's number and its wire type."""

FIELD_1, FIELD_2, FIELD_3 = 0x0A, 0x12, 0x1A
"""Length-delimited fields 1, 2 and 3. In a Feature, these are `bytes_list`, `float_list` and `int64_list`."""
ONE_FLOAT, ONE_INTEGER = 0x0D, 0x08
"""The tag before each value of a list that is not packed."""
SIZE_BYTES, INTEGER_BYTES = 5, 10
"""The maximum size in bytes of a 32-bit and of a 64-bit varint."""
