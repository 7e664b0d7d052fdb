"""An expert's Beam pipeline for a table: Arrow batches from Beam's source, encoded by tfx-bsl, to Beam's sink.

arrow_beam.py PARQUET OUTPUT WORKERS
"""

import sys

import apache_beam as beam
import numpy as np
import pyarrow as pa
from usual_beam import local_pipeline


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
        pipeline | beam.io.ReadFromParquetBatched(path) | beam.ParDo(Encode()) | beam.io.WriteToTFRecord(output)
