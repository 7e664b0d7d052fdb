"""Continues a prompt with a trained language model, one sampled token at a time."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, UsageError, quote
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.text.templates import Template, TemplateRefusedError
from shardwright.schemas.text.vocabulary import ChatFormat, Vocabulary
from shardwright.trainer.infer.model import TrainedModel
from shardwright.trainer.models.features import row_length
from shardwright.trainer.models.gpt import Gpt


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    """At 0, the most likely token is always taken."""
    top_k: int | None
    seed: int


def continue_text(trained: TrainedModel, prompt: str, sampling: Sampling) -> str:
    """Return the prompt as the model saw it, and what follows, up to any end token.

    For a model of chats, the prompt is the user's turn, and only the reply is returned.
    """
    model = trained.model
    if not isinstance(model, Gpt):
        raise UsageError(
            f"{trained.run.folder}: {trained.run.settings.model} does not generate text. Use a run of gpt."
        )
    if prompt.encode(errors="ignore").decode() != prompt:
        raise UsageError(f"The prompt {quote(prompt)} is not valid text. Set the terminal to UTF-8.")
    vocabulary = load_vocabulary(trained.run.dataset_copy)
    chat, ids = vocabulary.chat, vocabulary.encode(prompt)
    del ids[len(ids) - len(vocabulary.closing) :]
    if set(ids) <= {vocabulary.unk_id}:
        raise ShardwrightError(
            f"No token of the prompt {quote(prompt)} is in the vocabulary. Give the start of a text."
        )
    endings = [vocabulary.eos_id] if vocabulary.eos_id is not None else vocabulary.closing[:1]
    if chat:
        endings = [vocabulary.ids[token] for token in chat.end_tokens]
    if chat and chat.template:
        ids = _as_question(prompt, vocabulary, chat)
    first_shown = len(ids) if chat and chat.template else 0
    barred = list({vocabulary.pad_id, vocabulary.unk_id} - {None, *endings})
    context = row_length(model.manifest, model.feature) - 1  # A row's last token predicted nothing in training.
    next_logits = tf.function(model.next_logits, [tf.TensorSpec([None], tf.int64)], autograph=False)
    random = np.random.default_rng(sampling.seed)
    for _ in range(sampling.max_tokens):
        logits = next_logits(tf.constant(ids[-context:], tf.int64)).numpy().astype(np.float64)
        logits[barred] = -np.inf
        if (token := _sample(logits, sampling, random)) in endings:
            break
        ids.append(token)
    return vocabulary.decode(ids[first_shown:])


def _as_question(prompt: str, vocabulary: Vocabulary, chat: ChatFormat) -> list[int]:
    try:
        text = Template(chat).render([{"role": "user", "content": prompt}], prompts=True, size=len(prompt))
    except TemplateRefusedError as error:
        raise ShardwrightError(f"The chat template {error}. Give another prompt.") from None
    ids = dataclasses.replace(vocabulary, special_tokens="parse").encode(text)
    return ids[len(vocabulary.opening) : len(ids) - len(vocabulary.closing)]


def _sample(logits: np.ndarray, sampling: Sampling, random: np.random.Generator) -> int:
    """The largest of the logits after Gumbel noise is a sample from their softmax."""
    best = np.argsort(-logits, kind="stable")[: sampling.top_k]
    return int(best[np.argmax(logits[best] + sampling.temperature * random.gumbel(size=len(best)))])
