"""Two epochs of DistributedDataParallel training, which prints each step's rows and saves every seventh step.

ddp_job.py DATASET CHECKPOINT NUM_WORKERS [LAST_STEP]
"""

import json
import os
import signal
import sys

import torch
import torch.distributed as dist

from shardwright.reader.torch import TorchBatches

OPTIONS = {"batch_size": 16, "shuffle_seed": 1, "lanes": 4, "drop_remainder": True}


def main(dataset, checkpoint, num_workers, last_step=None):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer, batches, step = torch.optim.SGD(model.parameters(), 0.1), TorchBatches(dataset, **OPTIONS), 0
    loader = batches.loader(num_workers=int(num_workers))
    if os.path.exists(checkpoint):
        step, weights, position = torch.load(checkpoint)
        model.load_state_dict(weights)
        loader.load_state_dict(position)
    for epoch in range(batches.epoch, 2):
        batches.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            (model(batch["n"][:, None] / 400) - batch["x"][:, :1] / 100).square().mean().backward()
            optimizer.step()
            step += 1
            if step % 7 == 0 and dist.get_rank() == 0:
                torch.save((step, model.state_dict(), loader.state_dict()), checkpoint)
            print(json.dumps({"n": batch["n"].tolist(), "weight": model.module.weight.item()}), flush=True)
            if str(step) == last_step:
                signal.pause()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
