"""The pipeline that people write for a folder of images: a file at a time, through TensorFlow's image operations.

image_beam.py FOLDER OUTPUT SIDE WORKERS
"""

import sys
from pathlib import Path

import apache_beam as beam
from usual_beam import local_pipeline


class ToExample(beam.DoFn):
    def __init__(self, side, classes):
        self.side, self.classes = side, classes

    def setup(self):
        import tensorflow as tf

        @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
        def shrink(path):
            image = tf.io.decode_jpeg(tf.io.read_file(path), 3)
            size = tf.cast(tf.shape(image)[:2], tf.float32)
            size = tf.cast(tf.round(size * tf.minimum(self.side / tf.reduce_min(size), 1)), tf.int32)
            return tf.io.encode_jpeg(tf.cast(tf.image.resize(image, size), tf.uint8), quality=90)

        self.shrink, self.train = shrink, tf.train

    def process(self, path):
        train, label = self.train, self.classes.index(path.split("/")[-2])
        features = {
            "image": train.Feature(bytes_list=train.BytesList(value=[self.shrink(path).numpy()])),
            "label": train.Feature(int64_list=train.Int64List(value=[label])),
        }
        yield train.Example(features=train.Features(feature=features)).SerializeToString()


def main(folder, output, side, workers):
    classes = sorted(path.name for path in Path(folder).iterdir())
    with local_pipeline(workers) as pipeline:
        paths = pipeline | beam.Create(sorted(map(str, Path(folder).glob("*/*"))))
        paths | beam.ParDo(ToExample(int(side), classes)) | beam.io.WriteToTFRecord(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
