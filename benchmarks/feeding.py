"""Compares the reader with other loaders, and with gathering the same rows from memory."""

import statistics
import sys
import timeit

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import writing
from harness import HERE, LOADERS_PYTHON, Bench, agree, peer, report, run, shard_paths, tuned_peer

BATCH_SIZE = 256
_COPIES = {"ids": 2, "floats": 10, "columns": 2}
"""An epoch must be several times the peer's shuffle buffer, or the peer's reading and parsing never overlap."""
_TOKEN_BATCH_SIZE = 64
_GPT2_VOCABULARY_SIZE = 50_257


def rates(bench: Bench) -> None:
    for name, table in writing.shapes(bench).items():
        table = pa.concat_tables([table] * _COPIES[name])
        pyarrow.parquet.write_table(table, path := bench.fresh("table.parquet"), len(table) // 64 + 1)
        bench.prep("to-tfrecord", path, repeats=1)
        folder = bench.scratch / "ours"
        arguments = folder / "manifest.json", BATCH_SIZE
        tuned = tuned_peer("tf_data", "tuned", *arguments, bench.repeats, *shard_paths(folder))
        limit = _gather_rate(_padded_arrays(table), BATCH_SIZE, bench.repeats)
        report(f"{name}, tuned tf.data", f"{tuned['rate']:,.0f}/s; a gather from memory {limit:,.0f}/s")
        if name == "ids":
            plain = peer("tf_data", "plain", *arguments, 0, *shard_paths(folder)).json()
            report(f"{name}, plain tf.data", f"{plain['rate']:,.0f}/s")
        measured = {}
        for reader in "read_batches", "load_dataset":
            ours = run(sys.executable, HERE / "our_readers.py", reader, folder, BATCH_SIZE, bench.repeats).json()
            agree("an epoch's sums", ours["sums"], tuned["sums"])
            _report_ours(f"{name}, {reader}", ours["rate"], tuned["rate"], limit)
            measured[reader] = ours["rate"]
        report(f"{name}, load_dataset against read_batches", "", measured["load_dataset"] / measured["read_batches"])


def tokens(bench: Bench) -> None:
    rows = np.random.default_rng(0).integers(_GPT2_VOCABULARY_SIZE, size=(bench.size(400_000), 512))
    np.save(path := bench.fresh("ids.npy"), rows)
    total, fastest = int(rows.sum()), 0.0
    for name in "litdata", "grain", "tfrecord":
        (scratch := bench.fresh("theirs")).mkdir()
        script = HERE / "peers/data_loaders.py"
        theirs = run(LOADERS_PYTHON, script, name, path, scratch, _TOKEN_BATCH_SIZE, bench.repeats).json()
        agree("an epoch's count and sum", [len(rows), total], theirs["sums"])
        report(f"512 ids, {name}, {theirs['setup']}", f"{theirs['rate']:,.0f}/s")
        fastest = max(fastest, theirs["rate"])
    for dtype in "uint16", "int64":
        bench.prep("to-tfrecord", path, "--type", f"features={dtype}[512]", repeats=1)
        limit = _gather_rate([rows.astype(dtype)], _TOKEN_BATCH_SIZE, bench.repeats)
        report(f"512 ids as {dtype}, a gather from memory", f"{limit:,.0f}/s")
        for reader in "read_batches", "TorchBatches", "load_dataset":
            python = LOADERS_PYTHON if reader == "TorchBatches" else sys.executable
            arguments = reader, bench.scratch / "ours", _TOKEN_BATCH_SIZE, bench.repeats
            ours = run(python, HERE / "our_readers.py", *arguments).json()
            agree("an epoch's sum", ours["sums"], {"features": total})
            _report_ours(f"512 ids as {dtype}, {reader}", ours["rate"], fastest, limit)


def _report_ours(work: str, rate: float, peer_rate: float, limit: float) -> None:
    report(work, f"{rate:,.0f}/s, {rate / limit:.2f} of the gather", rate / peer_rate)


def _padded_arrays(table: pa.Table) -> list[np.ndarray]:
    """One matrix for each type of single value, and one for each list, padded to its longest."""
    arrays, singles = [], {}
    for column in (column.combine_chunks() for column in table.columns):
        if pa.types.is_primitive(column.type):
            singles.setdefault(column.type, []).append(column.to_numpy())
            continue
        lengths, values = column.value_lengths().to_numpy(), column.flatten().to_numpy()
        arrays.append(padded := np.zeros((len(lengths), lengths.max()), values.dtype))
        padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return arrays + [np.stack(columns, axis=1) for columns in singles.values()]


def _gather_rate(arrays: list[np.ndarray], batch_size: int, repeats: int) -> float:
    """The rows a second that one thread takes at random from decoded arrays, with nothing to read or check."""
    order = np.random.default_rng(0).permutation(len(arrays[0]))

    def epoch() -> None:
        for start in range(0, len(order), batch_size):
            for array in arrays:
                array.take(order[start : start + batch_size], axis=0)

    return len(order) / statistics.median(timeit.repeat(epoch, number=1, repeat=repeats))
