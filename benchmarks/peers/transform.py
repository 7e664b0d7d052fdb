"""tf.Transform on Arrow batches from TFXIO, which is the way that its guide recommends for speed.

transform.py count|ids INPUT OUTPUT WORKERS (SIZE|VOCABULARY)
"""

import shutil
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tfx_bsl.tfxio.raw_tf_record import RawBeamRecordTFXIO
from usual_beam import local_pipeline

_BATCH_SIZE = 5_000


def tokenize(inputs):
    lines = tf.strings.lower(tf.reshape(inputs["line"], [-1]), encoding="utf-8")
    spaced = tf.strings.regex_replace(tf.strings.regex_replace(lines, r"\pZ", " "), r"[^\pL\pN_\s]", r" \0 ")
    return tf.strings.split(spaced)


def main(mode, path, output, workers, last):
    def count(inputs):
        tft.vocabulary(tokenize(inputs), top_k=int(last), store_frequency=True, vocab_filename="counts")
        return inputs

    def ids(inputs):
        numbers = tft.apply_vocabulary(tokenize(inputs), tf.constant(last), default_value=1)
        return {"ids": numbers.to_sparse()}

    source = RawBeamRecordTFXIO("text", "line", ["benchmark"])
    with tempfile.TemporaryDirectory() as folder:
        with local_pipeline(workers) as pipeline, tft_beam.Context(folder, desired_batch_size=_BATCH_SIZE):
            lines = pipeline | beam.io.ReadFromText(path, coder=beam.coders.BytesCoder())
            data = lines | source.BeamSource(_BATCH_SIZE), source.TensorAdapterConfig()
            if mode == "count":
                data | tft_beam.AnalyzeDataset(count) | tft_beam.WriteTransformFn(f"{folder}/done")
            else:
                transformed, _ = data | tft_beam.AnalyzeAndTransformDataset(ids, output_record_batches=True)
                transformed | tft_beam.EncodeTransformedDataset() | beam.io.WriteToTFRecord(output)
        if mode == "count":
            Path(output).parent.mkdir(exist_ok=True)
            shutil.copy(tft.TFTransformOutput(f"{folder}/done").vocabulary_file_by_name("counts"), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
