"""Rendering a chat template as `transformers` does, in Jinja's sandbox, with limits on time and size.

The sandbox keeps a template from reaching Python. It does not stop one from looping or allocating without end, so every
loop, call and operator here also draws on a budget.
"""

import datetime
import functools
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes, sandbox, visitor

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.text.vocabulary import ChatFormat

Message = dict[str, Any]

MAX_SECONDS = 5
"""The CPU time for one conversation. Real templates take less than a thousandth of it."""
_MAX_BUILT = 1 << 28
"""The characters of all the values that a template builds for one conversation."""
_OWN_TEXT, _GROWTH = 1 << 18, 16
"""The result may have this many characters, and so many more for each character of the conversation."""
_MAX_INTEGER_BITS = 4096
_STEPS_BETWEEN_CLOCKS = 256
_MULTIPLYING = {
    "batch",
    "center",
    "expandtabs",
    "format",
    "format_map",
    "indent",
    "join",
    "ljust",
    "replace",
    "rjust",
    "round",
    "slice",
    "to_bytes",
    "tojson",
    "translate",
    "wordwrap",
    "zfill",
}
"""The filters and methods whose result can be as large as their subject times one of their arguments."""
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_DICT_ATTRIBUTES = frozenset(dir(dict))
_SAFE_ATTRIBUTES = {
    dict: {"get", "items"},
    str: {"endswith", "lstrip", "rstrip", "split", "startswith", "strip"},
    jinja2.runtime.LoopContext: {"first", "index", "index0", "last"},
}


class TemplateRefusedError(Exception):
    """The template cannot render one conversation. The message follows the words "the chat template"."""


class Template:
    """One thread may use it at a time."""

    def __init__(self, chat: ChatFormat, display_path: str = "The chat template") -> None:
        self._environment = _Environment(chat.date, display_path)
        self._variables = self._environment.globals | chat.special_tokens | {"documents": None}
        # A template may mark the assistant's turns for `transformers`. The marks print nothing.
        source = _GENERATION_TAG.sub(
            lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], chat.template or ""
        )
        try:
            tree = _Metering().visit(self._environment.parse(source))
            self._template = self._environment.from_string(tree.set_environment(self._environment))
            self._template.globals = {}  # They are among the variables. Jinja would list them for each conversation.
        except jinja2.TemplateSyntaxError as error:
            raise ShardwrightError(
                f"{display_path}:{error.lineno}: this is not a Jinja template ({quote(error.message)}). Fix it."
            ) from None
        except (RecursionError, SyntaxError):
            raise ShardwrightError(f"{display_path} is nested too deeply to be compiled. Simplify it.") from None

    def render(self, messages: Sequence[Message], tools: Any = None, prompts: bool = False, size: int = 0) -> str:
        """The text of a conversation.

        Args:
            prompts: Whether to end with the start of a reply, which is `add_generation_prompt`.
            size: Roughly the characters in the conversation, which the limit on the result grows with.
        """
        self._environment.start(_OWN_TEXT + _GROWTH * size)
        variables = self._variables | {"messages": messages, "tools": tools, "add_generation_prompt": prompts}
        try:
            context = self._template.new_context(variables, shared=True)
            return self._environment.concat(self._template.root_render_func(context))
        except (ShardwrightError, TemplateRefusedError):
            raise
        except Exception as error:  # A template may raise whatever Python's operators do.
            raise TemplateRefusedError(f"fails with {type(error).__name__}: {quote(error)}") from None


class _Namespace(jinja2.utils.Namespace):
    def __repr__(self) -> str:
        """Printing nested namespaces could take any space."""
        return "<Namespace>"


class _Metering(visitor.NodeTransformer):
    """Passes the loops, and the values that Jinja builds without asking its environment, through the budget."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> nodes.Node:
        node = super().generic_visit(node, *arguments, **keywords)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "_each")
        elif isinstance(node, nodes.Concat):
            node.nodes = [_filtered(part, "_built") for part in node.nodes]
        elif isinstance(node, nodes.List | nodes.Dict) or (isinstance(node, nodes.Tuple) and node.ctx == "load"):
            return _filtered(node, "_built")
        return node


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Environment(sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def __init__(self, date: datetime.date, display_path: str) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"], optimized=False)
        self._display_path = display_path
        self.start(_OWN_TEXT)
        del self.globals["lipsum"], self.filters["random"]  # The same input must give the same text.
        self.globals |= {"raise_exception": _refuse, "strftime_now": date.strftime, "namespace": _Namespace}
        self.filters["tojson"] = _as_json
        self.filters = {name: self._metered(name, function) for name, function in self.filters.items()}
        self.filters |= {"_each": self._each, "_built": self._built}

    def start(self, max_characters: int) -> None:
        self._max_characters, self._left, self._steps = max_characters, max(_MAX_BUILT, max_characters), 0
        self._deadline = time.thread_time() + MAX_SECONDS

    def _stop(self, what: str) -> NoReturn:
        raise ShardwrightError(f"{self._display_path} {what} for one conversation, so it was stopped. Check its loops.")

    def _step(self) -> None:
        self._steps += 1
        if not self._steps % _STEPS_BETWEEN_CLOCKS and time.thread_time() > self._deadline:
            self._stop(f"takes more than {MAX_SECONDS} seconds")

    def _each(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._step()
            yield item

    def _built(self, value: Any) -> Any:
        """Draw a value's printed size from the budget."""
        self._left -= len(value) if type(value) is str else self._size(value)
        if self._left < 0:
            self._stop("builds too much text")
        return value

    def _size(self, value: Any) -> int:
        if isinstance(value, str | bytes | range):
            return len(value)
        self._step()
        if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
            self._stop("builds too large a number")
        if isinstance(value, dict):
            return sum(map(self._size, value.items()))
        return 8 * len(value) + sum(map(self._size, value)) if isinstance(value, list | tuple) else 1

    def _check_product(self, subject: Any, arguments: Iterable[Any], is_format: bool = False) -> None:
        factors = [each if isinstance(each, int) else self._size(each) for each in arguments]
        if is_format:  # Its widths may be in the subject, or in an argument.
            widths = re.findall(r"(?<=[%:{<>^=.+ 0-])[0-9]{1,12}", f"{subject} {arguments}".replace("'", " "))
            factors += map(int, widths)
        if (self._size(subject) + 1) * max(map(abs, factors), default=1) > max(_MAX_BUILT, self._max_characters):
            self._stop("builds too much text")

    def _metered(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        first = int(hasattr(function, "jinja_pass_arg"))

        @functools.wraps(function)
        def metered(*arguments: Any, **keywords: Any) -> Any:
            self._step()
            if name in _MULTIPLYING:
                arguments = tuple(list(each) if isinstance(each, Iterator) else each for each in arguments)
                self._check_product(arguments[first], [*arguments[first + 1 :], *keywords.values()], name == "format")
            return self._built(function(*arguments, **keywords))

        return metered

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self._step()
        given = [*arguments, *(value for name, value in keywords.items() if name not in ("_loop_vars", "_block_vars"))]
        if (name := getattr(function, "__name__", "")) in _MULTIPLYING:
            arguments = tuple(list(each) if isinstance(each, Iterator) else each for each in arguments)
            subject = getattr(getattr(function, "__wrapped__", function), "__self__", "")
            self._check_product(subject, [*arguments, *given[len(arguments) :]], name.startswith("format"))
        elif isinstance(function, jinja2.runtime.Macro):
            self._built(given)
        return self._built(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "+":  # Most templates do little else, so this spares a call.
            value = left + right
            if type(value) is str and len(value) < self._left:
                self._left -= len(value)
                return value
            return self._built(value)
        if operator == "**" and isinstance(right, int) and right > _MAX_INTEGER_BITS:
            self._stop("builds too large a number")
        if isinstance(left, str | list | tuple):
            self._check_product(left, right if isinstance(right, tuple) else [right], operator == "%")
        elif isinstance(right, str | list | tuple):
            self._check_product(right, [left])
        return self._built(super().call_binop(context, operator, left, right))

    def concat(self, parts: Iterable[str]) -> str:
        kept, size = [], 0
        for part in parts:
            kept.append(part)
            if (size := size + len(part)) > self._max_characters:
                self._stop(f"prints more than {self._max_characters:,} characters")
        return "".join(kept)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The sandbox's own checks would take a third of the time, for attributes that are plainly safe."""
        if attribute in _SAFE_ATTRIBUTES.get(type(obj), ()):
            return getattr(obj, attribute)
        if type(obj) is _Namespace and not attribute.startswith("_") and hasattr(obj, attribute):
            return getattr(obj, attribute)
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


def _refuse(message: object) -> NoReturn:
    raise TemplateRefusedError(f"refuses it: {quote(message)}")


def _as_json(
    value: Mapping[str, Any],
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter would escape the characters of HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
