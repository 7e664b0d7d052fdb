"""datatrove's four MinHash stages, or its two Gopher filters. The documents that stay go to OUTPUT_FOLDER/kept.

    datatrove_curating.py minhash|gopher INPUT_FOLDER OUTPUT_FOLDER WORKERS

It divides work by file, so the folder should have a JSON Lines file for each worker.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WhitespaceTokenizer


class Split(WhitespaceTokenizer):
    """MinHash has removed the punctuation already, so its default of spaCy would only cost time."""

    def word_tokenize(self, text):
        return text.split()


if __name__ == "__main__":
    job, inputs, output, workers = *sys.argv[1:4], int(sys.argv[4])
    reader, writer = JsonlReader(inputs, add_file_path=False), JsonlWriter(f"{output}/kept", compression=None)
    signatures, buckets, removed = (f"{output}/{name}" for name in ("signatures", "buckets", "removed"))
    stages = [([reader, filters.GopherQualityFilter(), filters.GopherRepetitionFilter(), writer], workers)]
    if job == "minhash":
        stages = [
            ([reader, dedup.MinhashDedupSignature(signatures, language=Split())], workers),
            ([dedup.MinhashDedupBuckets(signatures, buckets, lines_to_buffer=4096)], dedup.MinhashConfig().num_buckets),
            ([dedup.MinhashDedupCluster(buckets, removed, lines_to_buffer=4096)], 1),
            ([reader, dedup.MinhashDedupFilter(removed, lines_to_buffer=4096), writer], workers),
        ]
    for number, (steps, tasks) in enumerate(stages):
        logs = f"{output}/logs/{number}"
        LocalPipelineExecutor(steps, tasks, min(tasks, workers), logging_dir=logs, start_method="fork").run()
