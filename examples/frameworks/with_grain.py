"""Use a dataset with `image` and `label` as the source of a Grain pipeline.

python with_grain.py DATASET
"""

import sys

import grain

from shardwright.reader import open_records


def scaled(record: dict) -> dict:
    return record | {"image": record["image"].astype("float32") / 255}


def main(dataset: str) -> None:
    batches = grain.MapDataset.source(open_records(dataset)).shuffle(seed=0).map(scaled).batch(128)
    # Grain's threads help on an object store. On a local disk they only compete for the interpreter's lock.
    sizes = [len(batch["label"]) for batch in batches.to_iter_dataset(grain.ReadOptions(num_threads=0))]
    print(f"{sum(sizes):,} examples in {len(sizes):,} batches")


if __name__ == "__main__":
    main(*sys.argv[1:])
