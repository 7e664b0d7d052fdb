"""datatrove's tokenizing job, with no shuffle and no packing.

    datatrove_tokens.py TOKENIZER.json INPUT_FOLDER OUTPUT_FOLDER WORKERS END_TOKEN

It divides work by file, so the folder should have a JSON Lines file for each worker.
"""

import os
import sys

if __name__ == "__main__":
    tokenizer, inputs, output, workers, end_token = sys.argv[1:]
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Each core has a process already.

    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    steps = [
        JsonlReader(inputs, add_file_path=False),
        DocumentTokenizer(output, tokenizer, eos_token=end_token, batch_size=1_000, shuffle_documents=False),
    ]
    LocalPipelineExecutor(steps, tasks=int(workers), workers=int(workers), logging_dir=f"{output}/logs").run()
