"""Chats, completions and preference pairs: their ids, their loss masks, and what is left out."""

import datetime
import http.server
import itertools
import json
import random
import re
import threading
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
import pytest

from shardwright.reader import read_arrow, read_batches
from shardwright.schemas.text.huggingface import LibraryTokenizer
from tests.chats import SPECIAL, TEMPLATES, tokenizer_json, turns, write_model
from tests.pipelines.running import contents, write, write_jsonl

CALL = {"type": "function", "id": "call1", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
WITH_TOOLS = [
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "wet", "tool_call_id": "call1"},
    {"role": "assistant", "content": "Yes."},
]
CHAT = "--chat messages --vocab model"


def chats(conversations, name="a.jsonl"):
    return write_jsonl(name, [{"messages": each} for each in conversations])


def numbered(count, first=0):
    return [
        turns(f"Hello {n}", "the " * (1 + n % 9), *["And?", f"a {n}"] * (n % 2)) for n in range(first, first + count)
    ]


def learned(folder="out", name="ids", split="train"):
    """For each conversation, the text of each run of learned tokens."""
    decode = LibraryTokenizer(next(Path(folder).glob("tokenizer-*")).read_text()).decode
    rows = read_arrow(folder, split).read_all().to_pylist()
    pairs = (zip(row["ids" if name == "ids" else f"{name}_ids"], row[f"{name}_loss_mask"], strict=True) for row in rows)
    runs = (itertools.groupby(each, lambda pair: pair[1]) for each in pairs)
    return [[decode([number for number, _ in run]) for is_learned, run in each if is_learned] for each in runs]


def expected(style, messages):
    """The ids and the mask, from plain Jinja with the marked template, and from the bytes that each token spells."""
    source = re.sub(r"\{%(-?) (?:end)?generation (-?)%\}", r"{{\1 '\\0' \2}}", TEMPLATES[style])
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    clock = datetime.date(2025, 1, 1).strftime
    text = environment.from_string(source).render(
        messages=messages, bos_token="<s>", eos_token="</s>", strftime_now=clock
    )
    is_learned = np.concatenate([[n % 2] * len(part.encode()) for n, part in enumerate(text.split("\0"))])
    tokenizer = LibraryTokenizer(tokenizer_json(style))
    ids, names = tokenizer.encode(text.replace("\0", ""))[1:], {n: t for t, n in tokenizer.ids_by_token().items()}
    ends = np.cumsum([1 if names[number].startswith("<0x") else len(names[number]) for number in ids])
    assert ends[-1] == len(is_learned)
    return ids, [bool(each.any()) for each in np.split(is_learned, ends[:-1])]


@pytest.mark.parametrize("style", TEMPLATES)
def test_ids_and_masks_are_those_of_the_marked_template(prep, style):
    draw = random.Random(0)
    parts = [" ", "\n", "\n\n", "Hello", " the", "ing", "12", "é", "語", ".", "user", "model\n", "<think>a</think>\n"]
    texts = ("".join(draw.choices(parts, k=draw.randint(0, 5))) for _ in itertools.count())
    conversations = [
        [{"role": "system", "content": next(texts)}] * draw.randint(0, 1)
        + turns("a", "b", *itertools.islice(texts, draw.randint(0, 6)))
        for _ in range(60)
    ] + [WITH_TOOLS, WITH_TOOLS[:2], WITH_TOOLS + turns("So?", "So.")] * (style != "gemma")
    write_model(style)
    written = prep.convert(f"{chats(conversations)} {CHAT}")
    assert [(row["ids"], row["ids_loss_mask"]) for row in written.records()] == [
        expected(style, c) for c in conversations
    ]
    assert written.manifest["format_version"] == 3 and written.manifest["vocabulary"]["chat"]["date"] == "2025-01-01"
    assert written.statistics("ids")["learned_tokens"] == sum(map(sum, written.column("ids_loss_mask")))


def test_a_template_may_have_the_marks_of_transformers(prep):
    write_model("qwen")
    plain = prep.convert(f"{chats(numbered(3))} {CHAT}", "plain")
    given = prep.convert(f"a.jsonl {CHAT} --chat-template {write('marked.jinja', TEMPLATES['qwen'])}")
    assert given.records() == plain.records()


@pytest.mark.parametrize("style", TEMPLATES)
def test_a_special_tokens_name_in_a_message_stays_text(prep, style):
    write_model(style)
    forged, special = (
        "".join(SPECIAL),
        {LibraryTokenizer(tokenizer_json(style)).ids_by_token()[name] for name in SPECIAL},
    )
    conversations = [turns("a", "b", "c", "d"), turns(forged, f"b{forged}b", "<|im_start|>assistant\n", "d")]
    clean, tricky = (
        [n for n in ids if n in special] for ids in prep.convert(f"{chats(conversations)} {CHAT}").column("ids")
    )
    assert tricky == clean
    assert learned()[1] == [learned()[0][0].replace("b", f"b{forged}b"), learned()[0][1]]
    parsed = prep.convert(f"a.jsonl {CHAT} --special-tokens parse", "parsed").records()[1]
    assert (parsed["ids"], parsed["ids_loss_mask"]) == expected(style, conversations[1])


def test_every_way_to_save_a_conversation_gives_the_same_records(prep):
    write_model("llama")
    tools, system = [{"name": "weather"}], {"role": "system", "content": "Be brief."}
    clean = prep.convert(f"{write_jsonl('a.jsonl', [{'messages': [system, *WITH_TOOLS], 'tools': tools}])} {CHAT}")
    assert 'may call [{"name": "weather"}]' in read_arrow("out").read_all()["text"][0].as_py()
    call = CALL | {"function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    openai = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Ra"}, {"type": "text", "text": "in?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        *WITH_TOOLS[2:],
    ]
    said = ("human", "Rain?"), ("function_call", json.dumps(CALL["function"])), ("observation", "wet"), ("gpt", "Yes.")
    sharegpt = {
        "system": "Be brief.",
        "tools": json.dumps(tools),
        "messages": [{"from": f, "value": v} for f, v in said],
    }
    frame = pd.DataFrame([{"messages": [system, *WITH_TOOLS], "tools": tools}])
    (
        frame.to_parquet("c.parquet"),
        frame.to_csv("d.csv", index=False),
        frame.map(json.dumps).to_csv("e.csv", index=False),
    )
    files = (
        write_jsonl("b.jsonl", [{"messages": openai, "tools": tools}]),
        write("f.json", json.dumps([sharegpt], indent=1)),
    )
    write("same.py", "def same(batch): return batch")
    for number, given in enumerate([*files, "c.parquet", "d.csv", "e.csv", "a.jsonl --transform same.py:same"]):
        assert prep.convert(f"{given} {CHAT}", f"out{number}").records() == clean.records(), given


def test_reasoning_is_learned_though_the_generation_prompt_would_skip_it(prep):
    turn = "<|im_start|>{{ m.role }}:{% if m.role != 'user' %}<think>{{ m.reasoning }}</think>{% endif %}"
    prompt = "{{ '<|im_start|>assistant:<think></think>' if add_generation_prompt }}"
    write_model("qwen", template="{% for m in messages %}" + turn + "{{ m.content }}</s>{% endfor %}" + prompt)
    messages = turns(*"abcd")
    messages[1]["reasoning"] = "So"
    prep.convert(f"{chats([messages])} {CHAT}")
    assert learned() == [["So</think>b</s>", "d</s>"]]


def test_a_reply_of_weight_0_is_not_learned(prep):
    write_model("gemma")
    messages = turns("a", "wrong", "c", "right")
    messages[1]["weight"] = 0
    prep.convert(f"{chats([messages])} {CHAT}")
    assert learned() == [["right<end_of_turn>"]]


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (None, "the value is missing"),
        ("Hello", "is not a list of messages"),
        ([{"content": "a"}], 'message 1: it has no "role"'),
        ([*turns("a"), {"role": "asistant", "content": "b"}], 'message 2: the role "asistant" is not'),
        ([{"role": "user", "content": [{"type": "image_url"}]}], 'a part of the type "image_url"'),
        (turns("a", "\ufdd1"), "U+FDD1"),
        (turns("a") + turns("b", "c"), 'the chat template refuses it: "Two questions in a row"'),
        ([*turns("a"), {"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}], "is not valid JSON"),
    ],
)
def test_a_bad_conversation_is_a_bad_row(prep, messages, reason):
    write_model("mistral")
    job = f"{chats([*numbered(30), messages, *numbered(9, 30)])} {CHAT} --split train=rest,dev=4"
    error = prep.refuse(job)
    assert error.startswith('error: a.jsonl:31: column "messages": ') and reason in error
    written = prep.convert(f"{job} --on-bad-row skip")
    assert [each["line"] for each in written.rejects()] == [31] and written.manifest["rows"]["written"] == 39


@pytest.mark.parametrize(
    ("template", "messages", "reason"),
    [
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", [], "could not learn to stop"),
        ("{{ messages[0].content }}</s>", [], "leaves out a turn"),
        (
            "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}</s>",
            turns(*"abcd"),
            "does not end each reply",
        ),
        (TEMPLATES["gemma"], WITH_TOOLS, "leaves out tool calls"),
        ("{{ messages[-1].content | length }}" + TEMPLATES["qwen"], turns("a", "b"), "changes the text around a reply"),
        ("{% for m in messages %}\n{{ m.role }", [], "t.jinja:2: this is not a Jinja template"),
    ],
    ids=range(6),
)
def test_where_no_mask_can_be_found_the_job_says_why(prep, template, messages, reason):
    write_model("qwen")
    assert reason in prep.refuse(f"{chats([messages])} {CHAT} --chat-template {write('t.jinja', template)}")


@pytest.mark.parametrize(
    ("template", "replies"),
    [
        ("{% for m in messages %}{{ m.role | upper }}: {{ m.content }}</s>{% endfor %}", [" b</s>", " d</s>"]),
        (
            "{% for m in messages %}{{ '[INST]' if m.role == 'user' else '[/INST]' }}{{ m.content }}{% endfor %}",
            ["b[INST]", "d</s>"],
        ),
        (
            "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ '<think>' if loop.last and m.role == 'assistant' }}"
            "{{ m.content }}<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n<think>' if add_generation_prompt }}",
            ["b<|im_end|>", "d<|im_end|>"],
        ),
        (
            "{% for m in messages %}{{ m.role }}:{% for p in m.content %}{{ p.text }}{% endfor %}</s>{% endfor %}",
            ["b</s>", "d</s>"],
        ),
    ],
    ids=["no generation prompt", "ended by the next header", "a prompt that starts the reply", "parts"],
)
def test_other_ways_to_write_turns(prep, template, replies):
    write_model("qwen", template=template)
    prep.convert(f"{chats([turns(*'abcd')])} {CHAT} --eos '</s>'")
    assert learned() == [replies]


@pytest.mark.parametrize("flags", ["--pack 128", "--max-length 128", "--pad-to 128", "--pack 128 --shuffle"])
def test_no_conversation_is_cut_and_those_left_out_are_counted(prep, flags):
    write_model("qwen")
    conversations = [turns("a " * 200, "b"), turns("a"), turns("a", " "), [], *numbered(40)]
    whole = prep.convert(f"{chats(conversations[4:], 'whole.jsonl')} {CHAT}", "whole")
    written = prep.convert(f"{chats(conversations)} {CHAT} {flags}")
    assert sorted((each["line"], each["reason"]) for each in written.dropped()) == [
        (1, "too long"),
        *((line, "nothing to learn") for line in (2, 3, 4)),
    ]
    assert read_arrow("out").read_all() == read_arrow("whole").read_all()
    assert written.statistics("ids")["learned_tokens"] == whole.statistics("ids")["learned_tokens"]
    [batch] = read_batches("out", batch_size=100)
    assert batch["ids_loss_mask"].dtype == bool and batch["ids_loss_mask"].shape == batch["ids"].shape
    if "--pack" in flags:
        found = [
            (ids[segments == n].tolist(), mask[segments == n].tolist())
            for ids, mask, segments in zip(batch["ids"], batch["ids_loss_mask"], batch["ids_segment"], strict=True)
            for n in range(1, segments.max() + 1)
        ]
        assert sorted(found) == sorted((row["ids"], row["ids_loss_mask"]) for row in whole.records())
        assert not batch["ids_loss_mask"][batch["ids_position"] == 0].any()
    assert "Every conversation was skipped (nothing" in prep.refuse(f"{chats(conversations[:2])} {CHAT} {flags}")


def test_a_completion_is_learned_with_an_end_token_and_its_prompt_is_not(prep):
    write_model("mistral")
    rows = [{"q": "Say ", "a": "Hello</s>"}, {"q": "1 + 1 =", "a": 2}]
    written = prep.convert(
        f"{write_jsonl('a.jsonl', rows[:1])} {write_jsonl('b.jsonl', rows[1:])} --prompt q --text a --vocab model"
    )
    assert learned() == [[" Hello</s></s>"], ["2</s>"]]
    tokens = written.tokens()[0]
    assert (tokens[0], tokens[-1], tokens.count("<s>"), tokens.count("</s>")) == ("<s>", "</s>", 1, 1)


def test_a_pair_is_one_record_that_learns_only_its_replies_however_its_prompt_is_given(prep):
    write_model("gemma")
    prompt, good, bad = turns("a", "b", "c"), *([{"role": "assistant", "content": text}] for text in ("good", "bad"))
    pairs = "--chat chosen,rejected --vocab model"
    ways = [
        ({"prompt": prompt, "chosen": good, "rejected": bad}, "--prompt prompt"),
        ({"prompt": prompt, "chosen": "good", "rejected": "bad"}, "--prompt prompt"),
        ({"prompt": "a", "chosen": prompt + good, "rejected": prompt + bad}, "--prompt prompt"),
        ({"chosen": prompt + good, "rejected": prompt + bad}, ""),
    ]
    for number, (row, flags) in enumerate(ways):
        rows = write_jsonl(f"{number}.jsonl", [row, row | {"rejected": row["chosen"]}])
        written = prep.convert(f"{rows} {pairs} {flags}", folder := f"out{number}")
        assert (learned(folder, "chosen"), learned(folder, "rejected")) == (
            [["good<end_of_turn>"]],
            [["bad<end_of_turn>"]],
        )
        assert written.column("chosen") == [expected("gemma", prompt + good)[0]]
        assert written.manifest["rows"]["skipped_because"] == {"nothing to learn": 1}
    assert "is not the prompt" in prep.refuse(
        f"{write_jsonl('a.jsonl', [ways[2][0] | {'prompt': 'z'}])} {pairs} --prompt prompt"
    )


def test_pairs_with_one_prompt_stay_in_one_split_also_over_an_append(prep):
    write_model("gemma")

    def pairs(name, replies):
        return write_jsonl(name, [{"p": f"Q{n}", "good": f"a{r}", "bad": "no"} for r in replies for n in range(30)])

    job = "--chat good,bad --prompt p --vocab model --keep p"
    prep.convert(f"{pairs('a.jsonl', range(3))} {job} --split train=0.7,dev=0.3")
    written = prep.convert(f"{pairs('b.jsonl', range(3, 5))} --append")
    train, dev = (set(written.column("p", split)) for split in ("train", "dev"))
    assert (len(train), len(dev), written.manifest["rows"]["written"]) == (21, 9, 150)
    assert "--split-by row" in prep.refuse(f"a.jsonl {job} --split train=rest,dev=9", 2)


@pytest.mark.parametrize("flags", ["", "--pack 128"])
def test_later_jobs_need_only_the_dataset(prep, flags):
    write_model("llama").rename("kept")
    conversations = [*numbered(20), turns("<|eot_id|>", "</s>")]
    whole = prep.convert(f"{chats(conversations)} --chat messages --vocab kept/tokenizer.json {flags}", "whole")
    prep.convert(f"{chats(conversations[:9], 'b.jsonl')} --chat messages --vocab kept {flags}")
    Path("kept").rename("gone")
    prep.convert(f"{write_jsonl('c.jsonl', [{'talk': each} for each in conversations[9:]])} --append --chat talk")
    assert prep.convert("a.jsonl --like whole", "like").records() == whole.records()
    prep.run("export whole --output rows.parquet"), prep.run("export whole --output rows.jsonl")
    for number, job in enumerate(["whole", "whole --pack 512", "rows.parquet --like whole", "rows.jsonl --like whole"]):
        prep.convert(job, f"again{number}")
    for folder in "out", *(f"again{number}" for number in range(4)):
        assert sorted(learned(folder)) == sorted(learned("whole")), folder
    write(
        "edit.py", "import pyarrow.compute as pc\ndef edit(b): return b.set_column(0, 'text', pc.utf8_upper(b['text']))"
    )
    assert "prepare the raw files again" in prep.refuse("whole --transform edit.py:edit")
    assert "not the template that the dataset has" in prep.refuse(
        f"a.jsonl --like whole --chat-template {write('t', 'x')}", 2
    )


def test_the_stages_that_drop_rows_see_conversations(prep):
    write_model("qwen")
    question = "Which of the many rivers of Europe flows through the old city of Vienna today"
    conversations = [*numbered(5), *numbered(2), turns(f"Quiz:\n{question}", "The Danube")]
    written = prep.convert(f"{chats(conversations)} {CHAT} --dedupe --decontaminate {write('quiz.txt', question)}")
    assert written.manifest["rows"]["skipped_because"] == {"in a benchmark": 1, "repeat": 2}


@pytest.mark.parametrize("flags", ["", "--pack 64"])
def test_head_and_the_report_show_what_is_learned(prep, flags):
    write_model("gemma")
    prep.convert(f"{chats([turns('Hi', '<b>Yes</b>')])} {CHAT} {flags}")
    assert "learned: <b>Yes</b><end_of_turn>\n" in prep.run("head out").stdout
    prep.run("report out --output report.html"), prep.run("verify out"), prep.run("inspect out")
    assert re.search('"segment highlighted">.*?learned.*?&lt;b&gt;Yes', Path("report.html").read_text())


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--chat messages", "needs a model's tokenizer"),
        ("--prompt messages --vocab model", "Name either"),
        ("--chat a,b --vocab model --pack 64", "cannot be packed"),
        (f"{CHAT} --pack 64 --packing concat", "would cut"),
        (f"{CHAT} --label x", "cannot go with --label"),
        ("--chat messages --vocab bare.json", "comes with no chat template"),
        ("--chat messages --vocab hf://model", "hf://OWNER/MODEL"),
    ],
)
def test_options_that_cannot_work_are_refused(prep, flags, advice):
    write_model("qwen"), write("bare.json", tokenizer_json("qwen"))
    assert advice in prep.refuse(f"{chats(numbered(3))} {flags}", 2)


def test_a_wrong_column_is_named(prep):
    write_model("qwen")
    assert '"messages"' in prep.refuse(f"{chats(numbered(3))} --chat message --vocab model").rpartition("good.")[2]


def test_a_model_on_the_hub_is_read_at_one_revision_which_the_manifest_records(prep, monkeypatch):
    files, commit, asked = contents(write_model("qwen")), "ab" * 20, []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            data = files.get(self.path.rpartition("/")[2]) if "/us/tiny/" in self.path else None
            self.send_response(404 if data is None else 200)
            for name, value in (
                ("X-Repo-Commit", commit),
                ("ETag", len(data or "")),
                ("Content-Length", len(data or "")),
            ):
                self.send_header(name, str(value))
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD() or b"")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {"HF_HUB_OFFLINE": False, "HF_HUB_CACHE": str(Path("cache").absolute()), "ENDPOINT": address}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings["HF_HUB_DISABLE_TELEMETRY"] = True
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        written = prep.convert(f"{chats(numbered(3))} --chat messages --vocab hf://us/tiny")
        assert all(commit in path for path in asked if "/resolve/" in path and "tokenizer.json" not in path)
        assert "cannot download tokenizer.json" in prep.refuse("a.jsonl --chat messages --vocab hf://us/other")
        server.shutdown()
    assert written.manifest["inputs"][-1]["name"] == f"hf://us/tiny@{commit}/tokenizer.json"
    assert written.records() == prep.convert(f"a.jsonl {CHAT}", "local").records()
