"""tf.Transform on Arrow batches from Parquet: a vocabulary for each column of strings, and records of their ids.

transform_categories.py INPUT OUTPUT WORKERS MAX_SIZE
"""

import json
import sys
import tempfile

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tf_example_record import TFExampleBeamRecord
from usual_beam import local_pipeline

_BATCH_SIZE = 10_000


def batches(table, schema):
    """tf.Transform takes each value as a list of one."""
    for batch in table.to_batches(_BATCH_SIZE):
        offsets = pa.array(range(len(batch) + 1), pa.int64())
        lists = [pa.LargeListArray.from_arrays(offsets, batch[f.name].cast(f.type.value_type)) for f in schema]
        yield pa.record_batch(lists, schema=schema)


def main(path, output, workers, max_size):
    fields, schema = pq.read_schema(path), schema_pb2.Schema()
    names = [field.name for field in fields if field.type == pa.string()]
    for name in fields.names:
        kind = schema_pb2.BYTES if name in names else schema_pb2.INT
        schema.feature.add(name=name, type=kind, shape={"dim": [{"size": 1}]}, presence={"min_fraction": 1})

    def ids(inputs):
        options = {"top_k": int(max_size), "num_oov_buckets": 1000}
        return inputs | {n: tft.compute_and_apply_vocabulary(inputs[n], vocab_filename=n, **options) for n in names}

    config = TFExampleBeamRecord("parquet", schema=schema, telemetry_descriptors=["bench"]).TensorAdapterConfig()
    with tempfile.TemporaryDirectory() as folder:
        with local_pipeline(workers) as pipeline, tft_beam.Context(folder, desired_batch_size=_BATCH_SIZE):
            data = pipeline | beam.io.ReadFromParquetBatched(path) | beam.FlatMap(batches, config.arrow_schema), config
            transformed, function = data | tft_beam.AnalyzeAndTransformDataset(ids, output_record_batches=True)
            transformed | tft_beam.EncodeTransformedDataset() | beam.io.WriteToTFRecord(output)
            function | tft_beam.WriteTransformFn(f"{folder}/done")
        result = tft.TFTransformOutput(f"{folder}/done")
        print(json.dumps({name: result.vocabulary_size_by_name(name) for name in names}))


if __name__ == "__main__":
    main(*sys.argv[1:])
