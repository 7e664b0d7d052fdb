"""TRL's own preparation of a dataset for SFTTrainer: MODEL FILE OUTPUT PROCESSES. It prints what it made."""

import json
import sys

import datasets
import pyarrow.compute as pc
import transformers
import trl

name, path, output, processes = sys.argv[1:]
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
# The trainer prepares its data when it is made. A model of no size keeps loading one out of the time.
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
settings = trl.SFTConfig(
    output,
    use_cpu=True,
    bf16=False,
    assistant_only_loss=True,
    packing=True,
    max_length=2048,
    dataset_num_proc=int(processes),
)
rows = datasets.load_dataset("json", data_files=path, split="train", cache_dir=output)
packed = trl.SFTTrainer(model, settings, train_dataset=rows, processing_class=tokenizer).train_dataset
print(json.dumps({"rows": len(packed), "tokens": pc.sum(pc.list_value_length(packed.data["input_ids"])).as_py()}))
