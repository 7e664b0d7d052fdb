"""Write the prose that ships with Python as a small corpus, so that the demo needs no download.

    python examples/python_prose.py FOLDER

FOLDER/train and FOLDER/dev get a file each, with a paragraph a line and a blank line between documents. A
document is a topic of the language reference (`pydoc_data`) or the docstrings of one module of the standard
library. Modules are parsed, and never imported.
"""

import ast
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

_DEV_EVERY = 10
_NOT_PROSE = {"site-packages", "dist-packages", "test", "tests", "idle_test", "lib2to3", "encodings"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def documents() -> Iterator[str]:
    yield from (topics[name] for name in sorted(topics))
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted(library.rglob("*.py")):
        if _NOT_PROSE.isdisjoint(path.relative_to(library).parts):
            with warnings.catch_warnings(action="ignore"):
                nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, _DOCUMENTED)]
            nodes.sort(key=lambda node: getattr(node, "lineno", 0))
            yield "\n\n".join(ast.get_docstring(node) or "" for node in nodes)


def paragraphs(document: str) -> Iterator[str]:
    """Those that read as sentences, which leaves out code and tables."""
    for block in re.split(r"\n\s*\n", document):
        words = block.split()
        if len(words) > 3 and words[-1].endswith(".") and sum(map(str.isalpha, words)) > 0.6 * len(words):
            yield " ".join(words)


def main(folder: Path) -> None:
    seen: set[str] = set()
    kept: list[str] = []
    for document in documents():
        # Topics and modules repeat each other, and dev must not repeat train.
        new = [paragraph for paragraph in dict.fromkeys(paragraphs(document)) if paragraph not in seen]
        seen.update(new)
        if len(new) > 1:
            kept.append("\n".join(new))
    for split in ("train", "dev"):
        chosen = [text for number, text in enumerate(kept) if (number % _DEV_EVERY == 0) == (split == "dev")]
        (folder / split).mkdir(parents=True, exist_ok=True)
        (folder / split / "python.txt").write_text("\n\n".join(chosen) + "\n", "utf-8", "backslashreplace")
        print(f"Wrote {len(chosen)} documents to {folder / split}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
