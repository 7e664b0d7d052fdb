"""TFRecord files as other programs write them, and what TensorFlow reads from them."""

import itertools
import struct
from pathlib import Path

import google_crc32c
import tensorflow as tf

from tests.pipelines.running import Written


def example(**lists):
    """A serialized Example. A value may be one element or a list; an empty list is one of integers."""
    message = tf.train.Example()
    for name, values in lists.items():
        values = values if isinstance(values, list) else [values]
        values = [value.encode() if isinstance(value, str) else value for value in values]
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0]) if values else int]
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString(deterministic=True)


def write_records(path, records, compression=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def plain_scan(paths, compression=""):
    reader = tf.data.TFRecordDataset([str(path) for path in paths], compression)
    return [record for batch in reader.batch(4096) for record in batch.numpy()]


def starts(records):
    """The byte at which each record starts, and last where they end."""
    return list(itertools.accumulate((len(record) + 16 for record in records), initial=0))


def _masked(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + _masked(struct.pack("<Q", length))


def framed(record):
    return header(len(record)) + record + _masked(record)


def varint(value):
    value &= (1 << 64) - 1
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number, body):
    return bytes([number << 3 | 2]) + varint(len(body)) + body


def entry(name, feature):
    return field(1, field(1, name.encode()) + field(2, feature))


def unpacked(**lists):
    """An Example with a tag before each number, as writers built on proto2 defaults make it."""
    entries = []
    for name, values in lists.items():
        if values and isinstance(values[0], float):
            entries.append(entry(name, field(2, b"".join(b"\x0d" + struct.pack("<f", v) for v in values))))
        else:
            entries.append(entry(name, field(3, b"".join(b"\x08" + varint(v) for v in values))))
    return field(1, b"".join(entries))


def adopt(prep, arguments, output="out"):
    prep.run(f"adopt {arguments} --output {output} --workers 1")
    return Written(output)


def refusal(prep, command, code=1):
    """The one line with which a command fails."""
    result = prep.run(command, code)
    (error,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert result.stderr.endswith(error + "\n")
    return error
