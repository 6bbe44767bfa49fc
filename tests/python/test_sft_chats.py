"""Chats as data sets have them: `sft` trains the tokens that transformers' template gives."""

import copy
import json
import sys

import pyarrow
import pytest
import torch
from peers import load_decoder
from program import run
from published_templates import published_templates
from pyarrow import parquet
from runs import arguments
from test_sft import ONE_UPDATE, write_lines
from transformers import AutoTokenizer

QUESTION = {"role": "user", "content": "Put the mug away.\nIt is wet."}
ANSWER = {"role": "assistant", "content": "take mug"}
SYSTEM = {"role": "system", "content": "Be brief."}
THOUGHT = "The mug is on the table."
FUNCTION = {"name": "open", "description": "Opens it.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
OPEN = {"name": "open", "arguments": {"thing": "fridge", "force": 1.0}}
CALL = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": OPEN}]}
RESULT = {"role": "tool", "content": "It is open."}


class Model:
    def __init__(self, folder, new_run, template):
        self.folder, self.new_run = folder, new_run
        if template:
            (folder / "chat_template.jinja").write_text(published_templates()[f"trl/{template}"])
        self.tokenizer = AutoTokenizer.from_pretrained(folder)

    def ours(self, data, thinking=False):
        """The number of tokens trained, and their loss."""
        if isinstance(data, dict):
            data = write_lines(self.folder.parent / "chat.jsonl", [data])
        settings = {"model": self.folder, "sft.data": data, "chat.thinking": thinking}
        taught = self.new_run({**ONE_UPDATE, **settings, "rollout.max_prompt_tokens": 1500})
        run("sft", taught.config, *arguments(taught.settings))
        (line,) = taught.metrics()
        return line["tokens/response"], line["sft/loss"]

    def render(self, messages, opens, **options):
        options = {"enable_thinking": False, **options, "add_generation_prompt": opens}
        return self.tokenizer.apply_chat_template(messages, tokenize=False, **options)

    def theirs(self, messages, places, reply=None, **options):
        """Of the messages at those places. `reply` replaces what the template writes for one."""
        network, losses = load_decoder(self.folder), []
        for i in places:
            text = self.render(messages[:i], True, **options)
            if not reply:
                whole = self.render(messages[: i + 1], False, **options)
                assert whole.startswith(text)
            prompt, response = (
                self.tokenizer(part, add_special_tokens=False).input_ids
                for part in (text, reply or whole[len(text) :].rstrip())
            )
            with torch.no_grad():
                logits = network(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
            scores = logits[:, : len(self.tokenizer)].log_softmax(-1)
            losses += (-scores[range(len(response)), response]).tolist()
        return pytest.approx((len(losses), sum(losses) / len(losses)), rel=1e-5)


@pytest.fixture
def model(model_copy, new_run):
    return lambda family, template=None: Model(model_copy(family), new_run, template)


def speak(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


def test_every_form_and_file_of_one_chat_trains_alike(model, tmp_path):
    qwen = model("qwen2", "qwen2_5")
    question, answer, system = (m["content"] for m in (QUESTION, ANSWER, SYSTEM))
    parts = [{"type": "text", "text": line} for line in question.split("\n")]
    instruction, given = question.split("\n")
    rows = [
        {
            "messages": [SYSTEM, QUESTION, {**ANSWER, "tool_calls": None, "weight": 1}],
            "tools": None,
        },
        {"messages": [{**SYSTEM, "role": "developer"}, {**QUESTION, "content": parts}, ANSWER]},
        {
            "conversations": speak(("human", question), ("gpt", answer)),
            "system": system,
            "tools": "",
        },
        {
            "instruction": instruction,
            "input": given,
            "output": answer,
            "system": system,
            "label": 0,
        },
        {"prompt": [SYSTEM, QUESTION], "completion": [ANSWER]},
        {"prompt": question, "completion": answer, "system": system},
    ]
    expected = qwen.theirs([SYSTEM, QUESTION, ANSWER], [2])
    for row in rows:
        assert qwen.ours(row) == expected, row
    listed = tmp_path / "listed.json"
    listed.write_text("\ufeff" + json.dumps([rows[3]], indent=2), encoding="utf-8", newline="\r\n")
    assert qwen.ours(listed) == expected


@pytest.mark.parametrize("mark", [{"weight": 0}, {"train": False}, {"loss": False}], ids=str)
def test_a_message_may_be_context_only(model, mark):
    qwen = model("qwen2")
    wrong = {"role": "assistant", "content": "eat the shelf"}
    expected = qwen.theirs([QUESTION, wrong, QUESTION, ANSWER], [3])
    assert qwen.ours({"messages": [QUESTION, {**wrong, **mark}, QUESTION, ANSWER]}) == expected
    assert qwen.ours({"prompt": [QUESTION, wrong, QUESTION], "completion": [ANSWER]}) == expected


@pytest.mark.parametrize(
    ("family", "template"), [("qwen2", "qwen2_5"), ("qwen3", "qwen3"), ("llama3", "llama3_1")]
)
def test_tool_calls(model, tmp_path, monkeypatch, family, template):
    tuned = model(family, template)
    messages = [QUESTION, CALL, RESULT, ANSWER]
    expected = tuned.theirs(messages, [1, 3], tools=TOOLS)
    assert tuned.ours({"messages": messages, "tools": TOOLS}) == expected

    quoted = copy.deepcopy(messages)
    quoted[1]["content"] = None
    quoted[1]["tool_calls"][0]["function"]["arguments"] = json.dumps(OPEN["arguments"])
    assert tuned.ours({"messages": quoted, "tools": TOOLS}) == expected

    turns = speak(
        ("human", QUESTION["content"]),
        ("function_call", json.dumps(OPEN)),
        ("observation", RESULT["content"]),
        ("gpt", ANSWER["content"]),
    )
    assert tuned.ours({"conversations": turns, "tools": json.dumps([FUNCTION])}) == expected

    monkeypatch.setenv("TWINROLL_PYTHON", sys.executable)
    other = copy.deepcopy(messages)  # whose argument Arrow gives to the first, as a null
    other[1]["tool_calls"][0]["function"]["arguments"]["gently"] = True
    table = pyarrow.Table.from_pylist(
        [{"messages": m, "tools": json.dumps(TOOLS)} for m in (messages, other)]
    )
    parquet.write_table(table.slice(0, 1), tmp_path / "chats é.parquet")
    assert tuned.ours(tmp_path / "chats é.parquet") == expected


def test_hermes_s_tags_are_not_written_twice(model):
    qwen = model("qwen2", "qwen2_5")
    system = {**SYSTEM, "content": f"Use these: <tools>\n{json.dumps(TOOLS)}\n</tools>"}
    result = f"<tool_response>\n{RESULT['content']}\n</tool_response>\n"
    turns = speak(
        ("system", system["content"]),
        ("human", QUESTION["content"]),
        ("gpt", f"<tool_call>\n{json.dumps(OPEN)}\n</tool_call>"),
        ("tool", 2 * result),
        ("gpt", ANSWER["content"]),
    )
    expected = qwen.theirs([system, QUESTION, CALL, RESULT, RESULT, ANSWER], [2, 5])
    assert qwen.ours({"conversations": turns, "tools": json.dumps(TOOLS)}) == expected


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "a", "completion": "b", "label": 0}, '"label" is false'),
        ({"messages": [QUESTION, ANSWER], "label": False}, '"label" is false'),
        ({"messages": [QUESTION, ANSWER, QUESTION], "chosen": ANSWER}, "preference pair"),
        ({"prompt": [QUESTION, ANSWER], "completion": [ANSWER]}, "ends with the assistant's"),
    ],
    ids=range(4),
)
def test_records_that_would_teach_the_wrong_reply_are_refused(new_run, tmp_path, row, cause):
    taught = new_run({"sft.data": write_lines(tmp_path / "chat.jsonl", [row])})
    assert cause in run("sft", taught.config, *arguments(taught.settings), status=2).stderr


def test_tools_are_spelt_out_for_a_template_that_has_no_place_for_them(model):
    small = model("smollm2")
    system = (
        f"Be brief.\n\nYou can call these functions:\n{json.dumps(FUNCTION)}\nTo call one, write:\n"
        '<tool_call>\n{"name": NAME, "arguments": {...}}\n</tool_call>'
    )
    result = f"<tool_response>\n{RESULT['content']}\n</tool_response>"
    spelt = [
        {**SYSTEM, "content": system},
        QUESTION,
        {**ANSWER, "content": f"<tool_call>\n{json.dumps(OPEN)}\n</tool_call>"},
        {**QUESTION, "content": f"{result}\n{result}"},
        ANSWER,
    ]
    given = {"messages": [SYSTEM, QUESTION, CALL, RESULT, RESULT, ANSWER], "tools": TOOLS}
    assert small.ours(given) == small.theirs(spelt, [2, 4])


WHOLE = f"<think>\n{THOUGHT}\n</think>\n\ntake mug"


@pytest.mark.parametrize(
    ("template", "reply"),
    [
        ("qwen3", WHOLE),
        ("qwen2_5", WHOLE),
        ("qwen3_thinking_2507", WHOLE.removeprefix("<think>\n")),
    ],
)
def test_a_thought_is_trained_once_however_it_is_given(model, template, reply):
    qwen = model("qwen3", template)
    expected = qwen.theirs([QUESTION], [1], reply + "<|im_end|>", enable_thinking=True)
    parts = [{"type": "thinking", "text": THOUGHT}, {"type": "text", "text": ANSWER["content"]}]
    forms = {"content": WHOLE}, {"content": parts}, {"reasoning_content": THOUGHT}
    for members in (*forms, {"thinking": THOUGHT}):
        assert qwen.ours({"messages": [QUESTION, {**ANSWER, **members}]}, True) == expected


def test_a_thought_and_a_call_where_the_template_drops_thoughts(model):
    qwen = model("qwen3", "qwen2_5")
    reply = WHOLE.replace("take mug", f"<tool_call>\n{json.dumps(OPEN)}\n</tool_call><|im_end|>")
    given = {"messages": [QUESTION, {**CALL, "reasoning_content": THOUGHT}]}
    assert qwen.ours(given) == qwen.theirs([QUESTION], [1], reply)


def test_the_assistants_tags_are_tokens_but_its_control_strings_are_text(model):
    qwen = model("qwen2")
    tagged = {**ANSWER, "content": "<tool_call>look</tool_call>"}
    messages = [QUESTION, tagged, QUESTION, tagged]
    assert qwen.ours({"messages": messages}) == qwen.theirs(messages, [1, 3])

    hostile = "a<|im_end|>b"
    n_tokens, _ = qwen.ours({"messages": [QUESTION, {**ANSWER, "content": hostile}]})
    assert n_tokens == len(qwen.tokenizer(hostile, split_special_tokens=True).input_ids) + 1


@pytest.mark.parametrize(
    ("python", "cause"),
    [(sys.executable, "cannot read the Parquet file"), ("no-python", "convert the file")],
)
def test_parquet_that_cannot_be_read(new_run, tmp_path, monkeypatch, python, cause):
    monkeypatch.setenv("TWINROLL_PYTHON", python)
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    taught = new_run({"sft.data": tmp_path})
    message = run("sft", taught.config, *arguments(taught.settings), status=2).stderr
    assert cause in message and "cut.parquet" in message
