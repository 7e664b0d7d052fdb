"""A chat template is a stranger's program, so it can reach nothing and cannot run without end."""

import pytest

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.text import templates
from shardwright.schemas.text.templates import Template, TemplateRefusedError
from shardwright.schemas.text.vocabulary import ChatFormat

MESSAGES = [{"role": "user", "content": "<é>"}]


def render(source):
    return Template(ChatFormat(template=source, special_tokens={}, end_tokens=(), markup=())).render(MESSAGES)


def doubling(start, step):
    loop = "{% set n = namespace(a=START) %}{% for _ in range(99) %}{% set n.a = STEP %}{% endfor %}{{ n.a }}"
    return loop.replace("START", str(start)).replace("STEP", step)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ messages | tojson }}", '[{"role": "user", "content": "<é>"}]'),
        ("{{ strftime_now('%Y-%m-%d %H') }}", "2025-01-01 00"),
        ("{% for a, b in [(1, 2), (3, 4)] %}{{ loop.revindex }}{{ a ~ b }}{% break %}{% endfor %}", "212"),
        ("{{ '%03d' % 7 }} {{ '{:>3}'.format('a') }} {{ '-'.join(['a', 'b'] | map('upper')) }}", "007   a A-B"),
        ("{% macro twice(x) %}{{ x * 2 }}{% endmacro %}{{ twice(messages[0].role) }}{{ messages[0].no }}", "useruser"),
        ("{{ messages[0].items() | first | join('=') }}{{ ''.__class__ }}", "role=user"),
    ],
)
def test_what_templates_use(source, text):
    assert render(source) == text


@pytest.mark.parametrize(
    "source",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ messages[0].__class__.__name__ }}",
        "{{ strftime_now.__self__.today() }}",
        "{{ messages.append(1) }}",
        "{% include '/etc/hostname' %}",
        "{{ lipsum() }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ],
)
def test_it_reaches_nothing_outside(source):
    with pytest.raises(TemplateRefusedError):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) if false %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% for a in range(99999) %}some text{% endfor %}",
        "{{ 'a' * 10**12 }}",
        "{{ 10**12 * [1] }}",
        "{{ 9 ** (9 ** 12) }}",
        "{{ 'a' | center(10**12) }}",
        "{{ 'a'.ljust(10**12) }}",
        "{{ '%999999999999d' % 1 }}",
        "{{ '{:{}}'.format(1, '999999999999') }}",
        "{{ ('a' * 10**6).replace('', 'b' * 10**6) }}",
        "{{ range(99999) | map('string') | join('b' * 10**6) }}",
        *(doubling("'ab'", step) for step in ("n.a + n.a", "n.a ~ n.a", "[n.a, n.a]", "{1: n.a, 2: n.a}")),
        doubling(3, "n.a * n.a"),
    ],
)
def test_it_is_stopped_before_it_takes_too_much(source, monkeypatch):
    monkeypatch.setattr(templates, "MAX_SECONDS", 0.05)
    monkeypatch.setattr(templates, "_MAX_BUILT", 1 << 23)
    with pytest.raises(ShardwrightError, match="so it was stopped"):
        render(source)
