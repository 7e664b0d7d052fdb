"""Train a PyTorch classifier on a dataset with `image` and `label`. Stop it at any time, and run it again to resume.

python with_torch.py DATASET CHECKPOINT
torchrun --nproc-per-node 2 with_torch.py DATASET CHECKPOINT
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

from shardwright.reader.torch import TorchBatches

EPOCHS = 3


def main(dataset: str, checkpoint: str) -> None:
    model = network = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 256), nn.ReLU(), nn.Linear(256, 10))
    if "RANK" in os.environ:
        dist.init_process_group()
        model = nn.parallel.DistributedDataParallel(network)
    is_first = not dist.is_initialized() or dist.get_rank() == 0
    optimizer = torch.optim.Adam(model.parameters())
    # With 8 lanes, 1, 2, 4 or 8 processes each read only their share, and all see the same global batches.
    train = TorchBatches(dataset, batch_size=128, shuffle_seed=0, lanes=8, drop_remainder=True)

    saved = {"network": network, "optimizer": optimizer, "data": train}
    if os.path.exists(checkpoint):
        for name, state in torch.load(checkpoint).items():
            saved[name].load_state_dict(state)

    def save() -> None:
        if is_first:
            torch.save({name: part.state_dict() for name, part in saved.items()}, checkpoint + ".partial")
            os.replace(checkpoint + ".partial", checkpoint)

    for _ in range(train.epoch, EPOCHS):
        for step, batch in enumerate(train, 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"].long()).backward()
            optimizer.step()
            if step % 100 == 0:
                save()
        save()

    if is_first:
        dev = TorchBatches(dataset, "dev", batch_size=1000, rank=0, world_size=1)
        right = torch.cat([network(batch["image"] / 255).argmax(dim=1) == batch["label"] for batch in dev])
        print(f"dev accuracy {right.float().mean():.4f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
