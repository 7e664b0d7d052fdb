"""The compiled `tf.train.Example` decoder. `reader.examples` is the plain reference that it must agree with.

`parsing` reads the wire format, and two loops use it to produce two forms of output: `columns` and `rows`.
`chunk` holds the batches that `rows` fills. The loops release the GIL. They check every size in a record against the
bytes that are present before using it.
"""
