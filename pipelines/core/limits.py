"""Limits on the input. Each is far above real data, and keeps a wrong file from exhausting memory."""

LINE_BYTES = 256 << 20
"""The maximum size of a line, a CSV record or a document that is read at once. text8 is one line of 100 MB."""

RECORD_BYTES = 512 << 20
"""The maximum size of a serialized Example. Protocol buffers allow 2 GiB, but a record is copied a few times."""

PACKED_TOKENS = 1 << 22
"""The maximum length of a packed row."""

NESTING = 16
"""The maximum depth of lists and objects in a value. A video needs 4."""

COLUMNS = 100_000
"""The maximum number of named columns. A JSON file whose keys are data reaches this, and a table does not."""

ROW_VALUES = 16_000_000
"""The maximum number of cells or JSON values in a row of a text file. Parsing takes up to 100 bytes for each."""

WHOLE_FILE_BYTES = 1 << 30
"""The maximum size of an input that cannot be streamed: a pickle, or an array in Fortran order."""


def megabytes(limit: int) -> str:
    return f"{limit >> 20} MiB"
