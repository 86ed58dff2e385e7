"""A stencil gives what Jinja does, or nothing."""

import random

import pytest

from tests.prompts.samples import said
from tests.prompts.test_templates import template_in
from tokmill.prompts.templates import ChatTemplate

PIECES = [
    "",
    "a",
    "?",
    " ",
    "\n",
    "</think>",
    "<think>",
    "12",
    "<tool_response>",
    "</tool_response>",
]
SERVED = [
    "{{ '<' + m.role + c + '>' }}",
    "{{ c | trim }}{{ c.lstrip('\\n') }}{{ (' ' + c + c).rstrip() }}{{ c | string }}",
    "{% if '</think>' in c %}{{ c.split('</think>')[-1] }}{% else %}{{ c }}{% endif %}",
    "{{ c.startswith('a') }}{{ (c | trim).endswith('?') }}{{ c == 'a' }}{{ c != '' }}{{ c == 1 }}",
    "{{ c or 'nothing' }}{{ c | default('none', true) }}{{ c in ['a', '12'] }}",
    "{{ m == messages[-1] }}{{ not loop.first and c in messages[0].content }}",
    "{{ c is string }}{{ c is mapping }}{{ c is none }}{{ c is number }}{{ m | first }}",
    "{% generation %}{{ c }}{% endgeneration %}.",
]
NOT_SERVED = [
    *(f"{{{{ c | {name} }}}}" for name in ("length", "upper", "tojson", "int", "float", "list")),
    *(f"{{{{ c | {name} }}}}" for name in ("safe", "first", "reverse", "replace('a', 'b')")),
    *(f"{{{{ c is {name} }}}}" for name in ("iterable", "sequence", "lower")),
    *("{{ c[:1] }}", "{{ c.text is defined }}", "{{ c < 'b' }}", "{{ c in 'a?' }}", "{{ m }}"),
    *("{{ {'a': 1}[c] }}", "{{ [1][c] }}", "{{ ('%s' % c) | trim }}", "{{ '{}'.format(c) }}"),
    *("{{ (c ~ '') | trim }}", "{{ [c] | join | trim }}", "{{ c.startswith(('a', '?')) }}"),
    "{% macro own(x) %}{{ x }}{% endmacro %}{{ own(c) | trim }}",
    "{% set own %}{{ c }}{% endset %}{{ own if 'a' in own else '' }}",
    "{% filter trim %}{{ c }}{% endfilter %}",
]


def stencils_after_checking(template):
    """How many conversations a stencil served."""
    rng, served = random.Random(0), 0
    for _ in range(80):
        roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * rng.randint(1, 2)
        texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 2))) for _ in roles]
        messages, asks = list(map(said, roles, texts)), rng.random() < 0.5
        if rng.random() < 0.2:
            messages = [dict(reversed(message.items())) for message in messages]
        expected = template._run(messages, None, asks, {}).joined()
        assert template.write(messages, add_generation_prompt=asks) == expected
        served += bool((stencil := template._stencil(messages, asks)) and stencil.fill(texts))
    return served


@pytest.mark.parametrize("body", SERVED + NOT_SERVED)
def test_whatever_a_template_does_with_a_text(tmp_path, body):
    source = f"{{% for m in messages %}}{{% set c = m.content %}}{body}{{% endfor %}}"
    assert bool(stencils_after_checking(template_in(tmp_path, source))) == (body in SERVED)


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "llama3_1", "deepseek_v3", "gemma3"])
def test_real_templates(open_tokenizers, name):
    assert stencils_after_checking(ChatTemplate(open_tokenizers / name)) > 25
