"""What transformers makes of conversations.

masks MODEL FILE MARKED_TEMPLATE   prints a line for each, with its ids, its mask, and AutoTokenizer's ids
losses MODEL PACKED UNPACKED       prints the mean loss on dev of the example, and of one conversation at a time
"""

import datetime
import json
import sys
import types
from pathlib import Path

import torch
import transformers
from transformers.utils import chat_template_utils

from shardwright.reader import open_records


def masks(name, path, marked):
    # For some models, AutoTokenizer replaces parts of the tokenizer.json by the defaults of a class.
    tokenizer, rebuilt = (
        each.from_pretrained(name) for each in (transformers.PreTrainedTokenizerFast, transformers.AutoTokenizer)
    )
    chat_template_utils.datetime = types.SimpleNamespace(now=lambda *_, **__: datetime.datetime(2025, 1, 1))
    for line in Path(path).read_bytes().splitlines():
        messages = json.loads(line)["messages"]
        found = tokenizer.apply_chat_template(
            messages, chat_template=Path(marked).read_text(), return_assistant_tokens_mask=True, return_dict=True
        )
        ids, others = (
            each.apply_chat_template(messages, return_dict=True)["input_ids"] for each in (tokenizer, rebuilt)
        )
        print(json.dumps([ids, found["assistant_masks"], others]))


@torch.no_grad()
def losses(name, packed, unpacked):
    sys.path.append(str(Path(__file__).parents[2] / "examples/frameworks"))
    import fine_tune

    model, found = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), []
    for row in open_records(unpacked, "dev"):
        ids, is_learned = torch.tensor(row["ids"]), torch.tensor(row["ids_loss_mask"])
        each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        found += each[is_learned[1:]].tolist()
    print(json.dumps({"packed": fine_tune.dev_loss(model, packed), "alone": sum(found) / len(found)}))


{"masks": masks, "losses": losses}[sys.argv[1]](*sys.argv[2:])
