"""Staging a dataset's own copy of its vocabulary, with its embeddings."""

import io

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.dataset.identify import IDENTITY, staging_folder
from shardwright.pipelines.engine.job import Job
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import Embeddings, StoredVocabulary
from shardwright.schemas.format.vocabulary import Sidecar
from shardwright.schemas.text.vocabulary import Vocabulary


def stage_vocabulary(job: Job, vocabulary: Vocabulary) -> StoredVocabulary:
    folder, generation = staging_folder(job), IDENTITY.load(job).generation
    name, rules = naming.vocabulary(generation), vocabulary.tokenizer_json
    copy = checksums.write_checked(folder, naming.tokenizer_json(generation), rules.encode()) if rules else None
    return StoredVocabulary(
        **dict(checksums.write_checked(folder, name, vocabulary.text())),
        size=len(vocabulary.tokens),
        pad_id=vocabulary.pad_id,
        unk_id=vocabulary.unk_id,
        eos_id=vocabulary.eos_id,
        sidecar=checksums.write_checked(folder, naming.sidecar(name), Sidecar.of(vocabulary).to_json()),
        tokenizer=vocabulary.tokenizer,
        tokenizer_json=copy,
    )


def stage_embeddings(job: Job, matrix: NDArray[np.float32], found: int) -> Embeddings:
    """`matrix` has a row for each id, and `found` counts the tokens that had a vector."""
    saved = io.BytesIO()
    np.save(saved, matrix.astype("<f4", copy=False), allow_pickle=False)
    name = naming.embeddings(IDENTITY.load(job).generation)
    file = checksums.write_checked(staging_folder(job), name, saved.getvalue())
    return Embeddings(**dict(file), dimension=matrix.shape[1], found=found)
