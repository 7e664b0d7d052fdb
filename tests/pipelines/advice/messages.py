"""The messages in the source of pipelines/ that name an option."""

import ast
import functools
import re
from pathlib import Path
from typing import NamedTuple

from shardwright import pipelines
from shardwright.schemas.console import as_flag

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z_-]*")
_GAP = "\0"


class Message(NamedTuple):
    where: str
    fragments: tuple
    """The literal parts, with options spelled as flags."""

    @property
    def longest(self):
        return max(self.fragments, key=len)

    def is_named_by(self, phrase):
        return self.longest in phrase or any(phrase in fragment for fragment in self.fragments)


@functools.cache
def messages():
    root, found = Path(pipelines.__file__).parent, []
    for path in sorted(root.rglob("*.py")):
        if "option(" in (source := path.read_text()) or FLAG.search(source):
            for node in _strings_with_options(ast.parse(source)):
                found.append(Message(f"{path.relative_to(root)}:{node.lineno}", tuple(_text(node).split(_GAP))))
    return sorted(message for message in set(found) if re.search("[a-z]", message.longest))


def _strings_with_options(module):
    """An option gets into a string directly, through a variable or a function of the module, or as a literal flag."""
    functions = _all(module, ast.FunctionDef)
    shared = {"option"} | {f.name for f in functions if any("option" in _names(r) for r in _all(f, ast.Return))}
    shared |= _variables([node for node in module.body if isinstance(node, ast.Assign)], shared)
    for scope in [module, *functions]:
        carriers = shared if scope is module else shared | _variables(_all(scope, ast.Assign), shared)
        yield from (node for node in _all(scope, ast.JoinedStr) if _names(node) & carriers)
    for call in (node.exc for node in _all(module, ast.Raise) if isinstance(node.exc, ast.Call)):
        strings = [node for node in call.args if isinstance(node, ast.JoinedStr | ast.Constant)]
        yield from (node for node in strings if FLAG.search(_text(node)))


def _all(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def _names(tree):
    return {node.id for node in _all(tree, ast.Name)} | {node.attr for node in _all(tree, ast.Attribute)}


def _variables(assignments, carriers):
    return {name for node in assignments if _names(node.value) & carriers for name in _names(node.targets[0])}


def _text(node):
    if isinstance(node, ast.Constant):
        return str(node.value)
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text, node.values))
    call = node.value
    if not (isinstance(call, ast.Call) and ast.unparse(call.func) == "option"):
        return _GAP
    if not isinstance(name := call.args[0], ast.Constant):
        return _GAP
    try:
        return as_flag(name.value, ast.literal_eval(call.args[1]) if call.args[1:] else None)
    except ValueError:
        return _GAP  # The value is computed, and False would even change the flag.
