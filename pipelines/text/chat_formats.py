"""Working out how a model writes conversations, from its files and the options, before any worker starts."""

import dataclasses
from typing import TYPE_CHECKING, Any

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.text import masking
from shardwright.pipelines.text.library_tokenizers import END_NAMES
from shardwright.pipelines.text.model_files import ModelFiles, text_of
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.text.huggingface import settings_of
from shardwright.schemas.text.vocabulary import ChatFormat, Vocabulary

if TYPE_CHECKING:
    from shardwright.pipelines.text.turns import TurnFinder

_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def with_chat_format(
    vocabulary: Vocabulary, files: ModelFiles, template_file: Source | None, options: Options
) -> tuple[Vocabulary, list[str]]:
    """Also returns notes for the user."""
    where, settings = files.vocabulary.display_path, files.settings()
    if vocabulary.tokenizer.name != "huggingface":
        raise UsageError(f"{where} has no special tokens to end a reply with. Give {option('vocab')} a tokenizer.json.")
    added = {each["content"] for each in masking.added_tokens(vocabulary)}
    _check_added_tokens(settings, vocabulary, where)
    tokens = {name: _content(settings[name]) for name in _NAMED_TOKENS if settings.get(name)}
    usual_end = next((name for name in END_NAMES if name in added), None)
    guessed = {"bos_token": vocabulary.decode(vocabulary.opening), "eos_token": options.eos or usual_end}
    tokens = {name: token for name, token in guessed.items() if token} | tokens
    stops = settings.get("eos_token_id")
    stops = [n for n in (stops if isinstance(stops, list) else [stops]) if n in range(len(vocabulary.tokens))]
    ends = [options.eos, tokens.get("eos_token"), *(vocabulary.tokens[number] for number in stops)]
    if options.eos and options.eos not in added:
        raise UsageError(f"{quote(options.eos)} is no special token of {where}. Give {option('eos')} one that is.")
    end_tokens = tuple(dict.fromkeys(token for token in filter(None, ends) if token in added))
    chat = ChatFormat(special_tokens=tokens, end_tokens=end_tokens, markup=end_tokens)
    if tokens.get("pad_token") in vocabulary.ids:
        vocabulary = dataclasses.replace(vocabulary, pad_id=vocabulary.ids[tokens["pad_token"]])
    if not options.chat:
        if not end_tokens:
            raise UsageError(f"{where} names no token that ends a text. Give one, as in {option('eos', '</s>')}.")
        return dataclasses.replace(vocabulary, chat=chat), []
    where = template_file.display_path if template_file else f"The chat template beside {where}"
    chat = chat.replace(template=template_of(template_file) if template_file else _template_in(settings, files))
    finder = turn_finder(dataclasses.replace(vocabulary, chat=chat), where)
    chat = chat.replace(end_tokens=tuple(finder.end_tokens), markup=tuple(finder.markup()))
    note = f"{where} leaves out system turns, so a model will not see them."
    return dataclasses.replace(vocabulary, chat=chat), [note] * finder.drops_system_turns()


def turn_finder(vocabulary: Vocabulary, where: str = "The chat template") -> "TurnFinder":
    # Jinja takes a while to load, and few jobs need it.
    from shardwright.pipelines.text.turns import TurnFinder
    from shardwright.schemas.text.templates import Template, TemplateRefusedError

    assert vocabulary.chat is not None
    tokens = [each["content"] for each in masking.added_tokens(vocabulary)]
    suffix = "" if vocabulary.eos_id is None else vocabulary.tokens[vocabulary.eos_id]
    try:
        return TurnFinder(Template(vocabulary.chat, where), vocabulary.chat, tokens, suffix)
    except TemplateRefusedError as error:
        raise ShardwrightError(
            f"{where} {error}. That is so even for one question and its reply, so no loss mask can be found. Give "
            f"{option('chat_template')} a template that prints each message, and {{{{ eos_token }}}} after each reply. "
            f"If only the last reply lacks its end token, name that with {option('eos')}."
        ) from None


def template_of(source: Source) -> str:
    """A Jinja file, or the JSON file of settings that holds one."""
    if source.name.lower().endswith(".json"):
        files = ModelFiles(source, {source.name: source})
        return _template_in(files.settings(), files)
    return text_of(source, "a template", "chat_template").replace("\r\n", "\n")


def _template_in(settings: dict[str, Any], files: ModelFiles) -> str:
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = next((each.get("template") for each in template if each.get("name") == "default"), None)
    if not (template and isinstance(template, str)):
        raise UsageError(
            f"{files.vocabulary.display_path} comes with no chat template. Give {option('vocab')} a model that was "
            f"tuned for chat, or pass {option('chat_template', 'FILE')}."
        )
    return template


def _content(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _check_added_tokens(settings: dict[str, Any], vocabulary: Vocabulary, where: str) -> None:
    """`transformers` would add these itself, and so give other ids."""
    known = {each["content"] for each in settings_of(vocabulary.tokenizer_json or "").get("added_tokens") or ()}
    for token in map(_content, (settings.get("added_tokens_decoder") or {}).values()):
        if token not in known:
            raise ShardwrightError(
                f"{where} lacks the token {quote(token)}, which its tokenizer_config.json adds. Load the tokenizer "
                f"with transformers, save it with save_pretrained(), and give that folder to {option('vocab')}."
            )
