"""Arrow batches to a TFRecord file with tfx-bsl's encoder.

tfx_encoder.py BATCHES OUTPUT REPEATS
"""

import json
import os
import statistics
import sys
import time

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder


def as_lists(batch):
    """The encoder takes only lists. This is not timed."""
    offsets = np.arange(len(batch) + 1)
    columns = [
        c if pa.types.is_large_list(c.type) else pa.LargeListArray.from_arrays(offsets, c) for c in batch.columns
    ]
    return pa.record_batch(columns, batch.schema.names)


def main(path, output, repeats):
    file, encoder, times = pa.ipc.open_file(path), RecordBatchToExamplesEncoder(), []
    batches = [as_lists(file.get_batch(number)) for number in range(file.num_record_batches)]
    for _ in range(int(repeats)):
        if os.path.exists(output):
            os.unlink(output)
        os.sync()
        began = time.perf_counter()
        with tf.io.TFRecordWriter(output) as writer:
            for batch in batches:
                for record in encoder.encode(batch):
                    writer.write(record)
        times.append(time.perf_counter() - began)
    print(json.dumps({"seconds": statistics.median(times)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
