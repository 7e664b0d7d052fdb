"""Reads a dataset without Beam or TensorFlow. Each module imports only from those listed above it.

- `blocks` reads and verifies one block. `ordering` computes the order of an epoch. `examples` is the plain reference
  decoder. `matrices` describes where decoded features go. These four are independent of each other.
- `decoding` is the compiled decoder.
- `batch_buffers` holds the memory that it decodes into.
- `chunks` reads any range of steps, as chunks of whole batches.
"""
