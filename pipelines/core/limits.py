"""The most that `prep` takes. Each is far above real data, and keeps a wrong file from exhausting memory."""

LINE_BYTES = 256 << 20
"""Of a line, or of a CSV record. The text8 corpus, which is one line, has 100 MB."""

RECORD_BYTES = 512 << 20
"""Of one serialized Example. Protocol buffers stop at 2 GiB, and a record is copied a few times."""

NESTING = 16
"""Levels of lists and objects in a value. A video has 4."""

COLUMNS = 100_000
"""Named columns. A JSON file whose keys are data reaches this, and a table does not."""

WHOLE_FILE_BYTES = 1 << 30
"""Of what cannot be streamed: a pickle, or an array in Fortran order."""


def megabytes(limit: int) -> str:
    return f"{limit >> 20} MiB"
