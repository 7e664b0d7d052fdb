"""The pipelines that people write: a row at a time, through Beam's own sources and sinks.

usual_beam.py count|ids|parquet INPUT OUTPUT WORKERS (SIZE|VOCABULARY|"")
"""

import re
import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

TOKEN = re.compile(r"\w+|[^\w\s]")


def tokenize(line):
    return TOKEN.findall(line.lower())


class ToIds(beam.DoFn):
    def __init__(self, path):
        self.path = path

    def setup(self):
        import tensorflow as tf

        self.train = tf.train
        with open(self.path) as file:
            self.ids = {line.rstrip("\n"): number for number, line in enumerate(file)}

    def process(self, line):
        train = self.train
        ids = train.Feature(int64_list=train.Int64List(value=[self.ids.get(token, 1) for token in tokenize(line)]))
        yield train.Example(features=train.Features(feature={"ids": ids})).SerializeToString()


class ToExample(beam.DoFn):
    def setup(self):
        import tensorflow as tf

        self.train = tf.train

    def process(self, row):
        train = self.train
        features = {
            name: train.Feature(float_list=train.FloatList(value=[float(value)]))
            if name.startswith("x")
            else train.Feature(int64_list=train.Int64List(value=[int(value)]))
            for name, value in row.items()
        }
        yield train.Example(features=train.Features(feature=features)).SerializeToString()


def local_pipeline(workers):
    options = PipelineOptions([], direct_num_workers=int(workers), direct_running_mode="multi_processing")
    return beam.Pipeline("FnApiRunner", options)


def main(mode, path, output, workers, last):
    with local_pipeline(workers) as pipeline:
        if mode == "count":
            (
                pipeline
                | beam.io.ReadFromText(path)
                | beam.FlatMap(tokenize)
                | beam.combiners.Count.PerElement()
                | beam.combiners.Top.Of(int(last), key=lambda pair: pair[1])
                | beam.FlatMap(lambda pairs: [f"{count} {token}" for token, count in pairs])
                | beam.io.WriteToText(output)
            )
        elif mode == "ids":
            pipeline | beam.io.ReadFromText(path) | beam.ParDo(ToIds(last)) | beam.io.WriteToTFRecord(output)
        else:
            pipeline | beam.io.ReadFromParquet(path) | beam.ParDo(ToExample()) | beam.io.WriteToTFRecord(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
