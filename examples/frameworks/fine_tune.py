"""Fine-tune a Hugging Face model on packed conversations, with attention kept within each of them.

MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
prep to-tfrecord chats.jsonl --chat messages --vocab hf://$MODEL --pack 1024 --split train=0.95,dev=0.05 --output chats
python fine_tune.py $MODEL chats OUTPUT [STEPS]
"""

import itertools
import sys

import torch
from transformers import AutoModelForCausalLM

from shardwright.reader.torch import TorchBatches


def loss_of(model, batch):
    """The mean over the learned tokens.

    Given no attention mask and no cache, transformers starts a new sequence wherever the positions start again.
    """
    ids, positions, is_learned = (batch[key].to(model.device) for key in ("ids", "ids_position", "ids_loss_mask"))
    return model(ids, position_ids=positions, labels=ids.masked_fill(~is_learned, -100), use_cache=False).loss


@torch.no_grad()
def dev_loss(model, dataset):
    model.eval()
    parts = [(loss_of(model, each), each["ids_loss_mask"].sum()) for each in TorchBatches(dataset, "dev", batch_size=1)]
    return float(sum(loss * count for loss, count in parts) / sum(count for _, count in parts))


def main(name, dataset, output, steps=None):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5)
    print(f"dev loss before {dev_loss(model, dataset):.4f}")
    model.train()
    for batch in itertools.islice(TorchBatches(dataset, batch_size=1, shuffle_seed=0), steps and int(steps)):
        loss_of(model, batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    print(f"dev loss after {dev_loss(model, dataset):.4f}")
    model.save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
