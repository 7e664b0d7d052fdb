"""Writes datasets for the trainer's tests with TensorFlow's own Example and TFRecordWriter, and no `prep`."""

import collections
import gzip
import io
import itertools
import zlib

import numpy as np
import tensorflow as tf

from shardwright.schemas.format import checksums, index, naming
from shardwright.schemas.format.features import Feature, variable_names
from shardwright.schemas.format.manifest import Dataset, Embeddings, Manifest, RowCounts, Shard, Split, StoredVocabulary
from shardwright.schemas.format.statistics import Lengths, Moments, Statistics
from shardwright.schemas.format.vocabulary import Sidecar


def feature(dtype, *shape, **fields):
    return Feature(dtype=dtype, shape=shape, **fields)


def write_dataset(
    folder,
    features,
    splits,
    *,
    label=None,
    vocabulary=None,
    embeddings=None,
    shard_records=1 << 30,
    block_records=8,
    compression=None,
    generation="0123456789ab",
):
    """`splits` maps a name to columns. A column `_starts` marks the starts of documents."""
    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for name, columns in splits.items():
        count = len(columns[next(iter(features))])
        shards = [
            _write_shard(
                folder,
                (name, generation, number),
                features,
                {key: values[first : first + shard_records] for key, values in columns.items()},
                block_records,
                compression,
            )
            for number, first in enumerate(range(0, count, shard_records))
        ]
        written[name] = Split(
            num_examples=count,
            num_documents=int(sum(columns["_starts"])) if "_starts" in columns else None,
            shards=shards,
            statistics={key: _statistics(key, f, columns, key == label) for key, f in features.items()},
        )
    total = sum(split.num_examples for split in written.values())
    manifest = Manifest(
        format_version=1,
        generation=generation,
        features=features,
        label=label,
        splits=written,
        vocabulary=vocabulary and _write_vocabulary(str(folder), generation, vocabulary, embeddings),
        rows=RowCounts(read=total, written=total, rejected=0, skipped=0),
        options={},
        inputs=(),
    )
    (folder / naming.MANIFEST).write_bytes(manifest.to_json())
    return Dataset.open(folder)


def _example(features, row):
    example = tf.train.Example()
    for name, f in features.items():
        slot = example.features.feature[name]
        if f.encoding == "raw":
            slot.bytes_list.value.append(np.asarray(row[name], f.dtype).tobytes())
        elif f.encoding == "bytes_list":
            values = np.asarray(row[name], object).ravel()
            slot.bytes_list.SetInParent()
            slot.bytes_list.value.extend(v.encode() if isinstance(v, str) else v for v in values)
        else:
            values = np.asarray(row[name], "float32" if f.is_float else "int64").ravel().tolist()
            getattr(slot, f.encoding).SetInParent()
            getattr(slot, f.encoding).value.extend(values)
    return example.SerializeToString(deterministic=True)


def _write_shard(folder, identity, features, columns, block_records, compression):
    rows = zip(*columns.values(), strict=True)
    records = [_example(features, dict(zip(columns, row, strict=True))) for row in rows]
    path = folder / naming.shard(*identity, compression)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    framed = path.read_bytes()
    sizes = np.array([len(record) for record in records])
    ends = np.cumsum(sizes + index.FRAMING)
    edges = [0, *ends[block_records - 1 : -1 : block_records].tolist(), len(framed)]
    blocks = [framed[start:end] for start, end in itertools.pairwise(edges)]
    stored, places = framed, [(start, end - start) for start, end in itertools.pairwise(edges)]
    if compression == "sequential":
        stored = gzip.compress(framed)
    elif compression:
        deflater = zlib.compressobj(wbits=31)
        stored, places = deflater.flush(zlib.Z_FULL_FLUSH), []
        for block in blocks:
            deflated = deflater.compress(block) + deflater.flush(zlib.Z_FULL_FLUSH)
            places.append((len(stored), len(deflated)))
            stored += deflated
        stored += deflater.flush()
    file = checksums.write_checked(str(folder), path.name, stored)
    starts = np.array(columns.get("_starts", [False] * len(records)), bool)
    continues = "_starts" in columns and not starts[0]
    starts[0] = "_starts" in columns
    lengths = [[len(value) for value in columns[name]] for name in variable_names(features)]
    entries = index.build(
        block_records=block_records,
        blocks=[(*place, checksums.crc32c(block)) for place, block in zip(places, blocks, strict=True)],
        sizes=sizes,
        lengths=np.array(lengths, np.int64).reshape(-1, len(records)),
        document_starts=starts,
        shard_crc=checksums.crc32c(stored),
    )
    return Shard(
        **file.model_dump(),
        num_examples=len(records),
        index=checksums.write_checked(str(folder), naming.index(*identity), entries),
        block_records=block_records,
        record_bytes=len(framed),
        compression=compression and "gzip",
        sequential=compression == "sequential" or None,
        continues_document=continues or None,
    )


def _statistics(name, f, columns, is_label):
    values, fields = columns[name], {}
    if f.present:
        fields["missing"] = int(np.sum(np.asarray(columns[f.present]) == 0))
        values = [value for value, present in zip(values, columns[f.present], strict=True) if np.all(present)]
    if f.is_variable:
        lengths = [len(value) for value in columns[name]]
        histogram = sorted(collections.Counter(lengths).items())
        fields["lengths"] = Lengths(
            min=min(lengths), max=max(lengths), total=sum(lengths), truncated=0, histogram=histogram
        )
    if is_label and not f.is_float:
        names = (f.classes[v] if f.classes else v if f.dtype == "string" else str(int(v)) for v in values)
        fields["class_counts"] = dict(collections.Counter(names))
    elif f.dtype == "string" and not f.shape and len(set(values)) <= 1000:
        fields["value_counts"] = dict(collections.Counter(values))
    if f.is_numeric and not f.tokens and not f.classes and len(values):
        steps = np.concatenate([np.asarray(value, np.float64).reshape(-1, f.width) for value in values])
        steps = steps[np.isfinite(steps).all(axis=1) & (np.abs(steps) < 1e100).all(axis=1)]
        if len(steps):
            fields["moments"] = Moments(count=[len(steps)], mean=steps.mean(0).tolist(), std=steps.std(0).tolist())
    return Statistics(**fields)


def _write_vocabulary(folder, generation, vocabulary, matrix):
    name = naming.vocabulary(generation)
    embeddings = None
    if matrix is not None:
        np.save(buffer := io.BytesIO(), matrix)
        file = checksums.write_checked(folder, naming.embeddings(generation), buffer.getvalue())
        embeddings = Embeddings(**file.model_dump(), dimension=matrix.shape[1], found=len(matrix))
    return StoredVocabulary(
        **checksums.write_checked(folder, name, vocabulary.text()).model_dump(),
        size=len(vocabulary.tokens),
        pad_id=vocabulary.pad_id,
        unk_id=vocabulary.unk_id,
        sidecar=checksums.write_checked(folder, naming.sidecar(name), Sidecar.of(vocabulary).to_json()),
        tokenizer=vocabulary.tokenizer,
        embeddings=embeddings,
    )
