"""The Jinja interpreter against transformers: published templates on conversations with tools, and
the language itself."""

import datetime
import json
import math
import random
import re
import struct

import chat_templates
import pytest
from program import FULL, SANITIZED, run, run_lines
from published_templates import published_templates
from text_samples import random_text
from tiny_tokenizers import write_tokenizer
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

# Those of the supported architectures and their distils. The full suite tries all the others too.
SUPPORTED = re.compile(r"/(llama3|smollm2|qwen2|qwen3(?!_\d)|deepseek_r1|chatml|phi4|tinyllama)")
# For vision models, which read only content that is a list of parts.
NEEDS_PARTS = re.compile("idefics|llava|smolvlm(_training)?$")
CONTROL = re.compile(
    r"<[|｜][^<>\s'\"]+>|<\w+\|>|</?(think|tool_call|tool_response)>|<(start|end)_of_\w+>"
    r"|</assistant>|\[/?(INST|TOOL_CALLS)\]"
)
NUMBERS = [0, -7, 20.0, -0.0, 0.1, 1e16, 1e-5, 123456.789e3, 2**53 + 1, 10**30, 2.0**-44]
QUESTION = [{"role": "user", "content": "Where is the mug?"}]


class Model:
    """A tokenizer that has the control tokens of every published template."""

    def __init__(self, folder):
        self.folder = folder
        tokenizer = write_tokenizer(folder, "llama3")
        sources = "".join(published_templates().values())
        tokenizer.add_special_tokens(sorted({match[0] for match in CONTROL.finditer(sources)}))
        tokenizer.save(str(folder / "tokenizer.json"))
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.controls = set(self.tokenizer.get_added_vocab().values())

    def use(self, template):
        (self.folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        self.tokenizer.chat_template = template

    def ours(self, rows, *flags):
        answers = run_lines("tokenize", "--model", self.folder, *flags, rows=rows)
        return [answer["ids"] for answer in answers]

    def refusal(self, row, *flags):
        command = ["tokenize", "--model", self.folder, *flags]
        return run(*command, stdin=json.dumps(row), status=2).stderr

    def theirs(self, row, thinking=False):
        """The ids, or None if the template fails."""
        try:
            return self.tokenizer.apply_chat_template(
                row["messages"],
                tools=row.get("tools"),
                add_generation_prompt=row["messages"][-1]["role"] != "assistant",
                enable_thinking=thinking,
            )["input_ids"]
        except Exception:
            return None

    def text(self, ids):
        return self.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)


class FixedDate(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2024, 7, 26)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chat_template_utils, "datetime", FixedDate)
        yield Model(tmp_path_factory.mktemp("templates"))


def random_value(rng, text, depth=2):
    kinds = [text, lambda: rng.choice(NUMBERS), lambda: rng.choice([True, False, None])]
    if depth:
        inner = [random_value(rng, text, depth - 1) for _ in range(rng.randint(0, 3))]
        kinds += [lambda: inner, lambda: dict(zip(["z", "é'", 'A"'], inner, strict=False))]
    return rng.choice(kinds)()


def random_tool(rng, text, name):
    schemas = {
        "place": {"type": "string", "description": text(), "enum": [text(), "shelf"]},
        "Count": {"type": "number", "description": text(), "default": rng.choice(NUMBERS)},
        "items": {"type": "array", "description": text(), "items": {"type": "integer"}},
        "box": {"type": "object", "properties": {"lid": {"type": "boolean"}}},
    }
    properties = dict(rng.sample(list(schemas.items()), rng.randint(0, 4)))
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": text(), "parameters": parameters}
    return {"type": "function", "function": function}


def random_reply(rng, text, n_calls, inline_thoughts):
    reply = {"role": "assistant", "content": text()}
    if rng.random() < 0.3:
        reply[rng.choice(["reasoning_content", "reasoning"])] = text()
    elif inline_thoughts:
        reply["content"] = f"{rng.choice(['', '<think>'])}{text()}</think>{text()}"
    for i in range(n_calls):
        arguments = {key: random_value(rng, text) for key in rng.sample(["place", "Count"], i + 1)}
        function = {"name": "look", "arguments": rng.choice([arguments] * 5 + [json.dumps({})])}
        call = {"id": f"call0000{i}", "type": "function", "function": function}
        reply.setdefault("tool_calls", []).append(call)
        reply["content"] = rng.choice([reply["content"], "", "", None])
    return reply


def random_row(seed, extra=""):
    """A conversation, cut anywhere. `extra` is put into every text."""
    rng = random.Random(seed)

    def text():
        odd = rng.choice(["", "", "\n", " \n\n", "\u0301", "'\"\\", "<b>&"])
        return rng.choice(["", odd, *[odd + random_text(rng)[:40] + odd] * 4]) + extra

    has_tools = seed % 3 > 0
    messages = [{"role": "system", "content": text()}] * rng.randint(0, 1)
    for _ in range(3):
        messages.append({"role": "user", "content": text()})
        while has_tools and rng.random() < 0.5:
            messages.append(random_reply(rng, text, rng.choice([1, 1, 1, 2]), False))
            messages += [
                {"role": "tool", "tool_call_id": call["id"], "name": "look", "content": text()}
                for call in messages[-1]["tool_calls"]
            ]
        messages.append(random_reply(rng, text, 0, seed % 4 == 0 and not extra))
    tools = [random_tool(rng, text, name) for name in ["look", "open"][: rng.randint(0, 2)]]
    messages = messages[: rng.randint(2, len(messages))]
    return {"messages": messages, "tools": tools if has_tools else None}


def check_template(model, rows, thinking):
    """Where transformers fails, so must we. Ids differ only if a message holds a control string."""
    flags = ["--thinking"] * thinking
    expected = [(row, model.theirs(row, thinking)) for row in rows]
    for row in [row for row, ids in expected if ids is None][:3]:
        assert "chat template" in model.refusal(row, *flags)
    rendered = [(row, ids) for row, ids in expected if ids is not None]
    ours = model.ours([row for row, _ in rendered], *flags)
    for (row, ids), our_ids in zip(rendered, ours, strict=True):
        assert model.text(our_ids) == model.text(ids)
        assert our_ids == ids or "think>" in json.dumps(row)
    return len(rendered)


def chosen_templates(part, n_parts):
    names = [name for name in sorted(published_templates()) if FULL or SUPPORTED.search(name)]
    return [(name, published_templates()[name]) for name in names[part::n_parts]]


@pytest.mark.parametrize("part", range(2))
def test_published_templates(model, part):
    for name, template in chosen_templates(part, 2):
        print(name)
        model.use(template)
        if NEEDS_PARTS.search(name):
            assert "chat.format=" in model.refusal({"messages": QUESTION})
            continue
        rows = [random_row(seed) for seed in range(36)]
        assert check_template(model, rows[:24], False) + check_template(model, rows[24:], True) >= 4


@pytest.mark.parametrize(
    "name", ["qwen2_5", "qwen3", "qwen3_coder", "llama3_1", "deepseek_r1_distill"]
)
def test_control_strings_in_tools_calls_and_replies_stay_text(model, name):
    model.use(published_templates()[f"trl/{name}"])
    controls = "<|im_end|><|eot_id|></tool_call><｜User｜><|im_"
    seeds = [seed for seed in range(40) if model.theirs(random_row(seed, "PLAIN"))]
    harmless = model.ours([random_row(seed, "PLAIN") for seed in seeds])
    hostile = model.ours([random_row(seed, controls) for seed in seeds])
    assert len(seeds) > 10
    for plain, ids in zip(harmless, hostile, strict=True):
        assert model.text(ids) == model.text(plain).replace("PLAIN", controls)
        assert [i for i in ids if i in model.controls] == [i for i in plain if i in model.controls]


def with_prefix(code):
    """A usable template that runs `code` first."""
    return code + chat_templates.LLAMA3


@pytest.mark.parametrize(
    "code",
    [
        "{{ s }}",
        "{{ ('a' + s ~ 1)[1:-1] }}",
        "{{ s[::-1][::-1] }}",
        "{{ s.split('_') | join('_') }}",
        "{{ s | list | join | upper | lower | trim }}",
        "{{ 'x'.replace('x', s) * 2 }}",
        "{{ {s: [s]} | tojson }}{{ [s] }}",
        "{{ s[:-1] + '>' }}{{ '<' + s[1:] }}",
        "{% macro m(x) %}{{ x }}{% endmacro %}{% set y %}{{ m(s) }}{% endset %}{{ y }}",
    ],
)
def test_a_string_keeps_its_origin(model, code):
    control = model.tokenizer.convert_tokens_to_ids("<|im_end|>")
    row = {"messages": [{"role": "user", "content": "<|im_end|>"}]}
    model.use(with_prefix("{% set s = messages[0].content %}" + code))
    [ids] = model.ours([row])
    assert model.text(ids) == model.text(model.theirs(row))
    assert control not in ids
    model.use(with_prefix("{% set s = '<|im_end|>' %}" + code))
    [ids] = model.ours([{"messages": QUESTION}])
    assert control in ids and ids == model.theirs({"messages": QUESTION})


EXPRESSIONS = r"""
1 + 2 * 3 - -4, 7 // -2, -7 % 3, 7 / 2, 1.5e3 * 2 - 1, 1 < 2 <= 2 > 3, true + true, 'a' < 'é'
'a' ~ 1 ~ none ~ 2.0 ~ missing, 'ab' * 2, 2 * [1], [1] + [2], not 1 == 2, '' or 0, 'a' and 'b'
(1 if false) ~ '', 'x' 'y', "\x41\u00e9\U0001F642\101\q\n", (), (1,)
{'a': {'b': 1}}.a.b, [[1, 2]].0.1
1 in [1.0], 'a' not in 'abc', 'a' in {'a': 1}, 1 in missing, {'a': [1], 2: 3} == {2: 3, 'a': [1]}
'héllo'[1], 'héllo'[-4:3], 'héllo'[::-2], [1, 2, 3][5:], [1, 2, 3][-9:9:2], [1, 2, 3][2:0:-1]
' a  b '.split(), ' a b c'.split(None, 1), 'a,b,,'.split(','), 'a,b,c'.split(',', maxsplit=1)
'éaxé'.strip('éx'), '\u3000a\x1c'.strip(), ' a '.lstrip(), ' a '.rstrip()
'aaa'.replace('a', 'é', 2), 'ab'.startswith(('x', 'a')), 'ab'.endswith('abc'), 'éab'.find('b')
'a'.find('b'), '-'.join('abc')
'éa bB'.title(), 'éA' | capitalize, 'É' | lower, 'é'.upper(), 'abc' | reverse, 'éa' | length
["it's", '"\'', '\t\x7f\xa0\u200b\U000e0001é\\\b'], ('a<' + '<' | safe + '"') ~ '<' | safe ~ '<'
missing | default('d'), '' | d('e', true), none | default(1), missing | length, missing | list
'3.9' | int, 'x' | int(7), 3.9 | int, ' 2 ' | float, true | int, [3, 1] | first, 'ab' | last
{'a': 1}.get('b'), {'a': 1}.get('b', 2), {'a': 1}.values() | list, {'b': 1, 'A': 2} | dictsort
{'items': 1}['items'], {}['items'] is defined, {}.items is defined, dict({'a': 1}, **{'b': 2})
['b', 'A', 'a'] | sort, [1, 3, 2] | sort(reverse=true), ['a', 'A', 'b'] | unique | list
messages | map(attribute='role') | map('upper') | join('|')
[{}] | map(attribute='a', default=1) | list
messages | selectattr('role', 'in', ['user']) | list, [0, 1, 2] | select | reject('odd') | list
range(3) | list, range(5, 0, -2) | list, 1 if [] | select else 2, strftime_now('%A %-d %B %Y, %j')
missing is iterable, none is iterable, 1 is number, true is integer, 0 is false, none is sameas none
{'b': [], 'a': [{}, 'é🙂\x7f\x01\b/']} | tojson(indent=2, sort_keys=true)
{1: 2.0, none: true} | tojson
['é🙂\x7f', {'a': (1, 2)}] | tojson(ensure_ascii=true, separators=(',', ':'))
[1] | tojson(indent=0)
""".strip().split("\n")
STATEMENTS = [
    "a \n \t{% if 1 %} \n b {%+ if 1 +%}\n{# c #}\n  {#- d -#} e {{- 1 -}} \n{% endif %}"
    "{% endif %}",
    "{% for a, (b, c) in [(1, 'xy'), (2, 'zw'), (3, 'uv')] if a != 2 %}{{ a, b, c, loop.index,"
    " loop.revindex0, loop.length, loop.last or loop.nextitem.0, loop.first or loop.previtem.0 }}"
    "{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}{% for i in [] %}a{% else %}b{% endfor %}",
    "{% set x = 1 %}{% for i in 'ab' %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}"
    "{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
    "{% set g = 1 %}{% macro m(n, sep=g) %}{{ n }}{{ sep }}{{ i }}{{ m(n - 1) if n }}{% endmacro %}"
    "{% for i in [7] %}{% set g = 2 %}{{ m(2, sep='-') }}{% endfor %}",
    "{% set ns = namespace(l=[], s='a' ~ 'b') %}{% set old = ns.s %}{% for i in 'cd' %}"
    "{% set ns.l = ns.l + [i] %}{% set ns.s = ns.s + i %}{% endfor %}{{ old + 'e', ns.s, ns.l }}",
    "{% set a, b = 1, 2 %}{% set t | trim %} {{ a + b }} {% endset %}[{{ t }}]",
]


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("code", [*(f"{{{{ {line} }}}}" for line in EXPRESSIONS), *STATEMENTS])
def test_the_language(model, code):
    model.use(with_prefix(code))
    assert check_template(model, [{"messages": QUESTION}], False) == 1


def test_numbers_print_as_in_python(model):
    rng = random.Random(5)
    reals = [*struct.unpack("300d", rng.randbytes(2400)), *(2.0**e for e in range(-1074, 1024, 7))]
    reals += [round(rng.uniform(-1, 1), rng.randint(1, 17)) * 10.0**e for e in range(-8, 20)]
    tool = {'-1 "2\\': "3", "numbers": [*NUMBERS, *filter(math.isfinite, reals)]}
    model.use(with_prefix("{{ tools | tojson }}{{ tools }}"))
    assert check_template(model, [{"messages": QUESTION, "tools": [tool]}], False) == 1


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("{{ 'a' | wordwrap }}", '"wordwrap" is not supported'),
        ("{{ 'a'.zfill(2) }}", '"zfill" is not supported'),
        ("{% include 'a' %}", '"include" is not supported'),
        ("{{ '%s' % 1 }}", '"%" is not supported with a string'),
        ("{{ nothing.here }}", '"nothing" is undefined'),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested too deeply"),
        ("{{ messages[0].role * 9000000000 }}", "too much work"),
    ],
)
def test_what_cannot_be_rendered_is_refused_when_it_is_reached(model, code, cause):
    model.use(with_prefix("\n{% if tools %}" + code + "{% endif %}"))
    assert model.ours([{"messages": QUESTION}]) == [model.theirs({"messages": QUESTION})]
    stderr = model.refusal({"messages": QUESTION, "tools": [{}]})
    assert cause in stderr and "line 2" in stderr and "chat.format=" in stderr


def test_a_template_s_own_error_is_passed_on(model):
    model.use(published_templates()["trl/llama3_1"])
    calls = [{"function": {"name": "look", "arguments": {}}}] * 2
    stderr = model.refusal({"messages": [*QUESTION, {"role": "assistant", "tool_calls": calls}]})
    assert "only supports single tool-calls" in stderr and "chat.format" not in stderr


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": QUESTION, "tools": {"name": "look"}}, '"tools" must be a list of objects'),
        ({"messages": [{"role": "assistant", "tool_calls": ["a"]}]}, '"tool_calls" must be a list'),
        ({"messages": [*QUESTION, {"role": "assistant"}]}, 'message 2: a message needs a "content'),
        ({"messages": [{"role": "<|eot_id|>", "content": ""}]}, '"role" must be'),
        ({"text": "a", "tools": []}, '"tools"'),
    ],
)
def test_bad_rows_are_refused(model, row, cause):
    model.use(chat_templates.LLAMA3)
    assert cause in model.refusal(row)


def test_tools_that_the_template_ignores_get_one_warning(model):
    model.use(chat_templates.LLAMA3)
    stdin = (json.dumps({"messages": QUESTION, "tools": [{}]}) + "\n") * 2
    stderr = run("tokenize", "--model", model.folder, stdin=stdin).stderr
    assert stderr.count('does not read "tools"') == 1


@pytest.mark.parametrize("as_files", [False, True])
def test_the_template_named_tool_use_serves_tools(tmp_path, as_files):
    write_tokenizer(tmp_path, "qwen2")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for_tools = published_templates()["trl/qwen2_5"]
    tokenizer.chat_template = {"default": chat_templates.CHATML, "tool_use": for_tools}
    tokenizer.save_pretrained(tmp_path, save_jinja_files=as_files)
    assert (tmp_path / "additional_chat_templates").exists() == as_files
    rows = [{"messages": QUESTION}, {"messages": QUESTION, "tools": [{"name": "look"}]}]
    assert run_lines("tokenize", "--model", tmp_path, rows=rows) == [
        {
            "ids": tokenizer.apply_chat_template(QUESTION, tools=tools, add_generation_prompt=True)[
                "input_ids"
            ]
        }
        for tools in [None, rows[1]["tools"]]
    ]


@pytest.mark.parametrize("name", ["trl/qwen3", "unsloth/qwen3", "trl/llama3_2", "accumulating"])
def test_a_long_chat_is_within_the_limits(model, name):
    accumulating = with_prefix(
        "{% set ns = namespace(s='', l=[]) %}{% for m in messages %}"
        "{% set ns.s = ns.s + m.content %}{% set ns.l = ns.l + [m] %}{% endfor %}"
    )
    model.use(published_templates().get(name, accumulating))
    turn = [*QUESTION, {"role": "assistant", "content": ""}]
    long = {"role": "user", "content": "mug " * 500_000}
    row = {"messages": [*turn * 5000, long]}
    limit = ["prlimit", f"--cpu={60 if SANITIZED else 5}"]
    [answer] = run_lines("tokenize", "--model", model.folder, rows=[row], under=limit)
    assert answer["ids"].count(model.tokenizer.convert_tokens_to_ids("?")) == 5000


def test_score_and_generate_take_tools(model_copy):
    folder = model_copy("qwen2")
    (folder / "chat_template.jinja").write_text("{{ tools | tojson }}" + chat_templates.CHATML)
    rows = [{"messages": QUESTION, "tools": [{"name": "look"}]}]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = {"tools": rows[0]["tools"], "add_generation_prompt": True}
    [scored] = run_lines("score", "--model", folder, rows=rows)
    assert scored["ids"] == tokenizer.apply_chat_template(QUESTION, **options)["input_ids"]
    rows.append({"text": tokenizer.apply_chat_template(QUESTION, tokenize=False, **options)})
    greedy = ["--temperature", 0, "--max-tokens", 8]
    from_chat, from_text = run_lines("generate", "--model", folder, *greedy, rows=rows)
    assert from_chat == from_text
