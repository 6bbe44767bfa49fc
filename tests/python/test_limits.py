"""Input past a limit in docs/limits.md is refused quickly. Games' limits are tested in
test_alfworld_faults.py, servers' and workers' with their other faults, and some in tests/fuzz."""

import json
import os
import shutil
import struct

import pytest
from program import SANITIZED, run
from runs import QUICKSTART
from search_data import Quiz

MIB = 2**20
# Processor seconds, which a busy machine does not stretch.
QUICKLY = ["prlimit", f"--cpu={30 if SANITIZED else 3}"]
CHAT = '{"messages": [{"role": "user", "content": "Hi"}]}\n'


def refusal(*args, stdin='{"text": "ab"}\n'):
    return run(*args, stdin=stdin, status=2, under=QUICKLY).stderr


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits") / "model"
    run("bench", "bench.shape=tiny", "--save-model", folder)
    return folder


@pytest.fixture
def model(random_model, tmp_path):
    return shutil.copytree(random_model, tmp_path / "model")


def update(path, members):
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def test_a_config_s_size_and_depth(tmp_path):
    path = tmp_path / "config.json"

    def nested(depth):
        return '{"version":' + "[" * (depth - 1) + "]" * (depth - 1) + ', "seed": -1}'

    for text, cause in [
        (nested(1000).ljust(MIB), "seed must be"),
        (nested(1000).ljust(MIB + 1), f"above the limit of {MIB} bytes"),
        (nested(1001), "nests deeper than 1000 levels"),
        ("[" * MIB, "nests deeper than 1000 levels"),
        ('{"' + "a" * 10**6 + '":' + '{"b":' * 999 + "1" + "}" * 1000, "unknown key"),
    ]:
        path.write_text(text)
        assert cause in refusal("train", path)
    assert "above the limit" in refusal("train", "/dev/zero")


@pytest.mark.parametrize(
    ("name", "limit"),
    [("config.json", 256 * MIB), ("tokenizer.json", 256 * MIB), ("chat_template.jinja", MIB)],
)
def test_the_size_of_a_model_s_file(model, name, limit):
    (model / name).touch()
    os.truncate(model / name, limit + 1)
    message = refusal("tokenize", "--model", model, stdin=CHAT)
    assert f"{name} is above the limit of {limit} bytes" in message


def test_the_size_of_a_bank(tmp_path):
    path = tmp_path / "bank.json"
    path.touch()
    os.truncate(path, 256 * MIB + 1)
    assert "bank.json is above the limit" in refusal("train", QUICKSTART, f"skills.init={path}")


def test_the_length_of_a_line(tmp_path):
    quiz = Quiz(tmp_path)
    os.truncate(quiz.corpus, 2**40)
    assert f"line 7: longer than the limit of {64 * MIB} bytes" in refusal(*quiz.command())


def test_the_size_of_a_header_of_tensors(model):
    path = model / "model.safetensors"
    path.write_bytes(struct.pack("<Q", 10**8 + 1))
    os.truncate(path, 2 * 10**8)
    assert "above the limit of 100000000 bytes" in refusal("score", "--model", model)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"num_hidden_layers": 1025}, "1024 layers"),
        ({"num_attention_heads": 1025}, "1024 heads"),
        ({"head_dim": 264}, "a head_dim of 256"),
        ({"hidden_size": 2**24 + 8}, "from 1 to 16777216"),
        ({"eos_token_id": list(range(65))}, "more than 64 ids"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_s_sizes(model, members, cause):
    update(model / "config.json", members)
    assert cause in refusal("score", "--model", model)


@pytest.mark.parametrize(
    ("members", "cause"),
    [({"r": 257}, "from 1 to 256"), ({"lora_alpha": 10**6, "use_rslora": True}, "at most 1000000")],
)
def test_an_adapter_s_sizes(model, tmp_path, members, cause):
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 4} | members
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    assert cause in refusal("score", "--model", model, "--adapter", tmp_path)


WORDPIECE = {"type": "WordPiece", "vocab": {"[UNK]": 0}, "max_input_chars_per_word": 1001}
NINE_STAGES = {"type": "Sequence", "pretokenizers": [{"type": "Digits"}] * 9}


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"added_tokens": [{"id": 2**22, "content": "a"}]}, "from 0 to 4194303"),
        ({"added_tokens": [{"id": 1, "content": "a" * 1025}]}, "more than 1024 bytes"),
        ({"pre_tokenizer": NINE_STAGES}, "more than 8 pre-tokenizers"),
        ({"pre_tokenizer": None, "model": WORDPIECE}, "from 1 to 1000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tokenizer_s_sizes(model, members, cause):
    update(model / "config.json", {"model_type": "llama"})
    update(model / "tokenizer.json", members)
    assert cause in refusal("tokenize", "--model", model)


def test_many_added_tokens_do_not_slow_every_character(model):
    words = [f"w{i}" for i in range(50000)]
    tokens = [{"id": 300 + i, "content": word} for i, word in enumerate(words)]
    update(model / "tokenizer.json", {"added_tokens": tokens})
    line = json.dumps({"text": "".join(words)})
    answer = run("tokenize", "--model", model, stdin=line, under=QUICKLY).stdout
    assert json.loads(answer)["ids"] == [token["id"] for token in tokens]


def looping(body):
    """Runs it 90,000 times, beside a string `s` of 160,000 spaces."""
    start = "{% set s = '     ' %}" + "{% set s = s + s %}" * 15
    start += "{% set l = '" + "," * 299 + "'.split(',') %}"
    return start + "{% for a in l %}{% for b in l %}" + body + "{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        pytest.param("{{" + "(" * 10**5 + "}}", "nested too deeply", id="brackets"),
        pytest.param("{% if true %}" * 65 + "{% endif %}" * 65, "nested too deeply", id="blocks"),
        pytest.param(looping("{{ s | trim }}"), "too much work", id="trimming"),
        pytest.param(looping("{% set x = s.split(s) %}"), "too much work", id="splitting"),
        pytest.param(
            looping("{% if false %}{%" + " " * 500000 + "x %}{% endif %}"),
            "too much work",
            id="skipping",
        ),
    ],
)
def test_a_template_s_depth_and_work(model, template, cause):
    (model / "chat_template.jinja").write_text(template)
    assert cause in refusal("tokenize", "--model", model, stdin=CHAT)
