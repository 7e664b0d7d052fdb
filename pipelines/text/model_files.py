"""A pretrained model's tokenizer and chat template, from its folder or from the Hugging Face Hub."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import streams
from shardwright.pipelines.readers.finding import single_file
from shardwright.schemas.errors import ShardwrightError, UsageError, option, printable, quote
from shardwright.schemas.io import storage
from shardwright.schemas.text.huggingface import tokenizers_library

_HUB = "hf://"
_ADDRESS = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+?))?/?")
_TOKENIZER, _TEMPLATE = "tokenizer.json", "chat_template.jinja"
_SETTINGS = ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json", "generation_config.json")
"""Where two of them have one key, the later holds."""
_MAX_BYTES = 1 << 30


def text_of(source: Source, what: str, option_name: str) -> str:
    """A small file that an option names."""
    data = streams.head(source, ReadOptions(), _MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ShardwrightError(
            f"{source.display_path}: the file is too large to be {what}. Check {option(option_name)}."
        )
    return streams.decoded(data, streams.detect_encoding(source, ReadOptions()) or "utf-8", source.display_path)


@dataclass(frozen=True)
class ModelFiles:
    """The file of a vocabulary, and whatever a model keeps beside it."""

    vocabulary: Source
    others: dict[str, Source]

    @classmethod
    def at(cls, location: str, with_settings: bool) -> "ModelFiles":
        """`location` is a file, a folder, or `hf://OWNER/MODEL`, perhaps with `@REVISION`."""
        names = (*_SETTINGS, _TEMPLATE) if with_settings else ()
        if location.startswith(_HUB):
            files = _downloaded(location, names)
            return cls(files.pop(_TOKENIZER), files)
        path = storage.join(location, _TOKENIZER)
        if not storage.exists(path) and os.path.isdir(location):
            raise UsageError(
                f"{location} has no {_TOKENIZER}. Save the model's tokenizer there with save_pretrained()."
            )
        path = path if storage.exists(path) else location
        beside = {name: storage.join(storage.parent(path), name) for name in names if storage.name(path) == _TOKENIZER}
        others = {name: single_file(each) for name, each in beside.items() if storage.exists(each)}
        return cls(single_file(path), others)

    def settings(self) -> dict[str, Any]:
        """The keys of all its settings, with the template under `chat_template`."""
        settings: dict[str, Any] = {}
        for name, source in self.others.items():
            text = text_of(source, "a model's settings", "vocab")
            try:
                settings |= {"chat_template": text} if name == _TEMPLATE else dict(json.loads(text))
            except (ValueError, TypeError):
                raise ShardwrightError(f"{source.display_path}: this is not a JSON object. Copy it again.") from None
        return settings


def _downloaded(address: str, optional: tuple[str, ...]) -> dict[str, Source]:
    """All the files are of one commit, which their names have, so that the manifest records it."""
    if not (parts := _ADDRESS.fullmatch(address)):
        raise UsageError(
            f"{quote(address)} is not a model's address. Give hf://OWNER/MODEL, or hf://OWNER/MODEL@REVISION."
        )
    tokenizers_library()  # The same extra brings both.
    import huggingface_hub

    model, revision = parts.groups()
    files: dict[str, Source] = {}
    for name in (_TOKENIZER, *optional):
        try:
            path = huggingface_hub.hf_hub_download(model, name, revision=revision)
        except Exception as error:  # Its HTTP client has errors of its own.
            if files and _is_absent(error, model, name, revision):
                continue
            cause = printable(next((line for line in str(error).splitlines() if line), type(error).__name__))
            raise ShardwrightError(
                f"{address}: cannot download {name} ({cause.rstrip('.')}). Check the name, set HF_TOKEN if the model "
                f"is gated, or give {option('vocab')} a folder with its files."
            ) from None
        revision = os.path.basename(os.path.dirname(path))
        pinned = f"{_HUB}{model}@{revision}/{name}"
        files[name] = single_file(path).replace(name=pinned, display_path=f"{_HUB}{model}/{name}")
    return files


def _is_absent(error: Exception, model: str, name: str, revision: str | None) -> bool:
    """Whether the model has no such file. If the Hub merely cannot be reached, going on might give other ids."""
    import huggingface_hub

    for each in (each for each in (error, error.__cause__) if getattr(each, "response", None) is not None):
        return each.response.status_code == 404  # type: ignore[union-attr]
    return huggingface_hub.try_to_load_from_cache(model, name, revision=revision) is not None
