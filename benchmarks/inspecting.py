"""How long `prep inspect` and `prep head` take to answer on a large dataset, start-up included.

    python benchmarks/inspecting.py MANIFEST [--repeats 5]

Each measurement is a fresh process. A first run of each command is not counted, so files come from the page
cache. `prep --version` shows how much of the time is Python's start.
"""

import argparse
import statistics

from harness import PREP, run

from shardwright.schemas.format.manifest import Dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    splits = list(Dataset.open(options.manifest).manifest.splits.values())
    examples, shards = sum(split.num_examples for split in splits), sum(len(split.shards) for split in splits)
    print(f"{examples:,} examples in {shards:,} shards\n")
    print("| command | median, s | slowest, s |\n| --- | --- | --- |")
    for command in (
        "--version",
        "inspect MANIFEST",
        "inspect MANIFEST --json",
        "head MANIFEST",
        f"head MANIFEST --start {splits[0].num_examples // 2}",
        "head MANIFEST --start -10 --json",
    ):
        arguments = [options.manifest if word == "MANIFEST" else word for word in command.split()]
        _, *times = (run(PREP, *arguments).seconds for _ in range(options.repeats + 1))
        print(f"| `prep {command}` | {statistics.median(times):.2f} | {max(times):.2f} |")


if __name__ == "__main__":
    main()
