"""Use a dataset with `image` and `label` as the source of a Grain pipeline.

python with_grain.py DATASET
"""

import sys

import grain

from shardwright.reader import open_records


def scaled(record: dict) -> dict:
    return record | {"image": record["image"].astype("float32") / 255}


def main(dataset: str) -> None:
    batches = grain.MapDataset.source(open_records(dataset)).shuffle(seed=0).map(scaled).batch(128).to_iter_dataset()
    sizes = [len(batch["label"]) for batch in batches]
    print(f"{sum(sizes):,} examples in {len(sizes):,} batches")


if __name__ == "__main__":
    main(*sys.argv[1:])
