"""An expert's Beam pipeline for a table: Arrow batches, encoded by tfx-bsl, to Beam's sink.

arrow_beam.py TABLE OUTPUT WORKERS

Parquet comes from Beam's source. CSV and JSON Lines are cut at line breaks and parsed by Arrow, given the types.
"""

import json
import os
import sys

import apache_beam as beam
import numpy as np
import pyarrow as pa
from usual_beam import local_pipeline

RANGE_BYTES = 8 << 20


def parse_range(start, path):
    """Parse the lines that begin in one range of bytes."""
    import pyarrow.csv
    import pyarrow.json

    is_csv = path.endswith(".csv")
    with open(path, "rb") as file:
        names = json.loads(b"[%b]" % file.readline() if is_csv else file.readline())
        file.seek(start)
        if start or is_csv:
            file.readline()
        wanted = start + RANGE_BYTES - file.tell()
        if wanted < 0 or not (data := file.read(wanted) + file.readline()):
            return
    schema = pa.schema({name: pa.float32() if name.startswith("x") else pa.int64() for name in names})
    if is_csv:
        reading = pyarrow.csv.ReadOptions(use_threads=False, column_names=names)
        yield pyarrow.csv.read_csv(
            pa.BufferReader(data), reading, None, pyarrow.csv.ConvertOptions(column_types=schema)
        )
    else:
        reading = pyarrow.json.ReadOptions(use_threads=False)
        yield pyarrow.json.read_json(pa.BufferReader(data), reading, pyarrow.json.ParseOptions(explicit_schema=schema))


def tables(pipeline, path):
    if path.endswith(".parquet"):
        return pipeline | beam.io.ReadFromParquetBatched(path)
    return pipeline | beam.Create(range(0, os.path.getsize(path), RANGE_BYTES)) | beam.FlatMap(parse_range, path)


class Encode(beam.DoFn):
    def setup(self):
        from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

        self.encoder = RecordBatchToExamplesEncoder()

    def process(self, table):
        for batch in table.to_batches():
            offsets = pa.array(np.arange(len(batch) + 1))
            lists = [pa.LargeListArray.from_arrays(offsets, column) for column in batch.columns]
            yield from self.encoder.encode(pa.record_batch(lists, batch.schema.names))


if __name__ == "__main__":
    path, output, workers = sys.argv[1:]
    with local_pipeline(workers) as pipeline:
        tables(pipeline, path) | beam.ParDo(Encode()) | beam.io.WriteToTFRecord(output)
