"""The README's commands work as they are shown, the manual's links lead somewhere, and its reference is current."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.media import write_pictures
from tests.pipelines.running import Prep, write
from tests.trainer.commands import evaluate, trainer

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_readme_takes_a_new_user_to_trained_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    write("books/one.txt", "".join(f"Line {n % 9} is here. It has {n % 4} words.\n" for n in range(40)))
    flowers = (f"{random.normal(kind * 5):.2f},{random.normal():.2f},{'abc'[kind]}\n" for kind in [0, 1, 2] * 50)
    write("flowers.csv", "petal,sepal,species\n" + "".join(flowers))
    write_pictures("photos", 10)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
        for program, arguments in re.findall(r"^(prep|trainer) (.*)", code, re.MULTILINE):
            (Prep().run if program == "prep" else trainer)(arguments)
        for target in re.findall(r"^make (\w+)", code, re.MULTILINE):
            assert f"\n{target}: install" in (ROOT / "Makefile").read_text()
    assert evaluate("runs/first")["accuracy"] > 0.8 and evaluate("runs/prose-quick-thoughts")["examples"] == 8
    assert sum(len(labels) for _, labels in names["batches"]) == 120 and Path("report.html").exists()
    assert sum(len(batch["species"]) for batch in names["arrays"]) == 120


def test_every_link_in_the_manual_has_its_page_and_heading():
    pages = [ROOT / "README.md", ROOT / "benchmarks/README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")]
    links = [(page, *link) for page in pages for link in re.findall(r"]\(([^):#]*)#?([^):]*)\)", page.read_text())]
    assert len(links) > 20
    for page, name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), (page, name)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, anchor)


def test_the_reference_the_stub_and_the_json_schema_are_what_make_docs_writes():
    root = Path(__file__).parents[1]
    for path, text in runpy.run_path(str(root / "docs/generate.py"))["generated"]().items():
        assert (root / path).read_text() == text, path
