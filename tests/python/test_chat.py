"""`twinroll tokenize` on conversations, against apply_chat_template."""

import json
import random

import chat_templates as templates
import pytest
from program import cached_model, run, run_lines
from text_samples import edit_json, random_text
from tiny_tokenizers import write_tokenizer
from transformers import AutoTokenizer

NAMED = {
    "chatml": ("qwen3", templates.CHATML),
    "smollm2": ("smollm2", templates.SMOLLM2),
    "qwen2": ("qwen2", templates.QWEN2),
    "qwen3": ("qwen3", templates.QWEN3),
    "llama3": ("llama3", templates.LLAMA3),
    "llama3.1": ("llama3", templates.LLAMA3_1),
}
EMPTY_THOUGHT = r"{%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}"
VARIANTS = {
    "qwen2.5-base": ("qwen2", templates.chatml_with_default("You are a helpful assistant.")),
    "qwen3-instruct-2507": ("qwen3", templates.QWEN3.replace(EMPTY_THOUGHT, "")),
    "qwen3-thinking-2507": ("qwen3", templates.QWEN3.replace(EMPTY_THOUGHT, r"{{- '<think>\n' }}")),
}
QUESTION = [{"role": "user", "content": "Where is the mug?"}]


def write_chat(path, family, template):
    write_tokenizer(path, family)
    with edit_json(path / "tokenizer_config.json") as config:
        config["chat_template"] = template
    return path


def conversations(with_thoughts=False):
    """Every turn of some conversations, in the usual order of roles and in random ones."""
    rng = random.Random(3)
    roles = ["system", "user", "assistant"]
    usual = ["user", "assistant"] * 3
    for order in [usual, ["system", *usual], *(rng.choices(roles, k=5) for _ in range(4))] * 4:
        messages = []
        for role in order:
            content = rng.choice(["", "\n", "\n\n ", "\u0301"]) + random_text(rng)
            if with_thoughts and role == "assistant" and rng.random() < 0.6:
                thought = rng.choice(["", "\n\n", random_text(rng)])
                content = f"{rng.choice(['', '<think>'])}{thought}</think>{content}"
            if role == "user" and rng.random() < 0.2:
                content = f"<tool_response>{content}</tool_response>"
            messages = [*messages, {"role": role, "content": content}]
            yield messages


def encode(folder, chats, *flags):
    rows = [{"messages": messages} for messages in chats]
    return [row["ids"] for row in run_lines("tokenize", "--model", folder, *flags, rows=rows)]


def expected_ids(folder, chats, **options):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return [
        tokenizer.apply_chat_template(
            messages, add_generation_prompt=messages[-1]["role"] != "assistant", **options
        )["input_ids"]
        for messages in chats
    ]


def refusal(folder, *flags):
    stdin = json.dumps({"messages": QUESTION}) + "\n"
    return run("tokenize", "--model", folder, *flags, stdin=stdin, status=2).stderr


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("name", [*NAMED, *VARIANTS])
def test_recognised_template_at_every_turn(tmp_path, name, thinking):
    write_chat(tmp_path, *{**NAMED, **VARIANTS}[name])
    chats = list(conversations(with_thoughts=name != "chatml"))  # to it, <think> is a control
    expected = expected_ids(tmp_path, chats, enable_thinking=thinking)
    assert encode(tmp_path, chats, *(["--thinking"] if thinking else [])) == expected


@pytest.mark.parametrize("name", NAMED)
def test_named_format_needs_no_template(tmp_path, name):
    write_chat(tmp_path, *NAMED[name])
    chats = list(conversations())
    expected = expected_ids(tmp_path, chats, enable_thinking=False)
    write_chat(tmp_path, NAMED[name][0], None)
    assert encode(tmp_path, chats, "--chat-format", name) == expected


def test_real_smollm2():
    folder = cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    chats = list(conversations(with_thoughts=True))
    assert encode(folder, chats) == expected_ids(folder, chats)


def test_template_that_reads_the_clock_gets_a_fixed_date(tmp_path):
    write_chat(tmp_path, "llama3", templates.LLAMA3_2)
    stdin = json.dumps({"messages": QUESTION}) + "\n"
    result = run("tokenize", "--model", tmp_path, stdin=stdin)
    [expected] = expected_ids(tmp_path, [QUESTION], date_string="26 Jul 2024")
    assert json.loads(result.stdout)["ids"] == expected
    assert "26 Jul 2024" in result.stderr


@pytest.mark.parametrize("in_config", [None, templates.SMOLLM2])
def test_template_in_its_own_file(tmp_path, in_config):
    write_chat(tmp_path, "qwen2", in_config)
    (tmp_path / "chat_template.jinja").write_bytes(templates.QWEN2.replace("\n", "\r\n").encode())
    assert encode(tmp_path, [QUESTION]) == expected_ids(tmp_path, [QUESTION])


def test_list_of_named_templates(tmp_path):
    named = {"tool_use": templates.CHATML, "default": templates.QWEN2, "rag": templates.SMOLLM2}
    write_chat(tmp_path, "qwen2", [{"name": key, "template": named[key]} for key in named])
    assert encode(tmp_path, [QUESTION]) == expected_ids(tmp_path, [QUESTION])


def test_branches_for_tools_may_hold_anything(tmp_path):
    tools = """{% if tools %}{% for t in tools %}{{ t | tojson(indent=4) }}{{ "}} %}" }}
        {% endfor %}{% endif %}{# it's a comment #}"""
    write_chat(tmp_path, "qwen2", tools + templates.QWEN2)
    assert encode(tmp_path, [QUESTION]) == expected_ids(tmp_path, [QUESTION])


@pytest.mark.parametrize("name", NAMED)
def test_control_strings_in_contents_stay_text(tmp_path, name):
    write_chat(tmp_path, *NAMED[name])
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    controls = tokenizer.get_added_vocab()
    content = "".join(controls)
    harmless, hostile = encode(
        tmp_path,
        [
            [{"role": role, "content": text} for role in ["system", "user"]]
            for text in ["CONTENT", content]
        ],
    )
    assert tokenizer.decode(hostile) == tokenizer.decode(harmless).replace("CONTENT", content)
    control_ids = set(controls.values())
    assert [i for i in hostile if i in control_ids] == [i for i in harmless if i in control_ids]


EDITED = {
    "other default": ("qwen2", templates.chatml_with_default("You are a pirate.")),
    "trims": ("qwen2", templates.CHATML.replace("turn.content", "turn.content | trim")),
    "no newline": ("qwen2", templates.CHATML.replace(r"<|im_end|>\n", "<|im_end|>")),
    "start token": ("qwen2", "{{ eos_token }}" + templates.CHATML),
    "skips system": (
        "qwen2",
        templates.CHATML.replace("in messages", "in messages if turn.role != 'system'"),
    ),
    "keeps thoughts": ("qwen3", templates.QWEN3.replace("loop.index0 > query.at", "true")),
    "other date": ("llama3", templates.LLAMA3_1.replace("26 Jul", "27 Jul")),
}


@pytest.mark.parametrize("name", EDITED)
def test_an_edited_template_is_followed(tmp_path, name):
    write_chat(tmp_path, *EDITED[name])
    chats = list(conversations(with_thoughts=True))[:40]
    assert encode(tmp_path, chats) == expected_ids(tmp_path, chats, enable_thinking=False)
    stderr = run("tokenize", "--model", tmp_path, stdin=json.dumps({"messages": QUESTION})).stderr
    assert ("drops system messages" in stderr) == (name == "skips system")


UNKNOWN = {
    "none": None,
    "empty": "",
    "other markup": "{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}",
    "other tokens": templates.CHATML,
    "raises": "{{ raise_exception('no') }}" + templates.CHATML,
    "open tag": templates.CHATML + "{{ 'a",
    "open block": "{% if true %}" + templates.CHATML,
    "deep": "{{ " + "(" * 100_000 + " }}",
    "endless": "{% for a in 'a,b,c'.split(',') %}" * 40 + "{% endfor %}" * 40,
    "huge": "{% set a = 'a' %}" + "{% set a = a + a %}" * 60,
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_unknown_template_is_refused_with_advice(tmp_path, name):
    stderr = refusal(write_chat(tmp_path, "llama3", UNKNOWN[name]))
    assert "chat template" in stderr
    assert "chat.format=" in stderr
    assert "--chat-format" in stderr


def test_format_must_fit_the_tokenizer(tmp_path):
    write_tokenizer(tmp_path, "llama3")
    assert "<|im_start|>" in refusal(tmp_path, "--chat-format", "chatml")
    assert "llama3.1" in refusal(tmp_path, "--chat-format", "alpaca")
