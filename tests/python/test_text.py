"""`twinroll tokenize` on text, against transformers."""

import json
import random

import pytest
from program import cached_model, run, run_lines
from text_samples import edit_json, random_text
from tiny_tokenizers import FAMILIES, write_tokenizer
from transformers import AutoTokenizer

REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"]
CONTROL_STRINGS = ["<|im_end|>", "<|im_end", "<|eot_id|>", "<think>", "<tool_call>", "[SEP]"]


@pytest.fixture(scope="module", params=FAMILIES + REAL_MODELS)
def folder(request, tmp_path_factory):
    if request.param in REAL_MODELS:
        return cached_model(request.param)
    path = tmp_path_factory.mktemp(request.param)
    write_tokenizer(path, request.param)
    return path


def assert_same_ids(folder, texts):
    expected = AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]
    answers = run_lines("tokenize", "--model", folder, rows=[{"text": text} for text in texts])
    wrong = [
        text for text, ids, got in zip(texts, expected, answers, strict=True) if got["ids"] != ids
    ]
    assert [ascii(text[:80]) for text in wrong] == []


def random_texts(n_texts, extra=CONTROL_STRINGS):
    rng = random.Random(1)
    return [random_text(rng, extra) for _ in range(n_texts)]


def test_random_text(folder):
    assert_same_ids(folder, ["", " zebra", "a" * 100, "a" * 101, *random_texts(600)])


def test_50000_repeats(folder):
    # U+0F73 decomposes into two marks of different classes, which normalizing must sort.
    assert_same_ids(folder, [unit * 50_000 + "x" for unit in " \na0.🙂\u0301\u0f73"])


def test_more_words_than_the_cache_holds(tmp_path):
    write_tokenizer(tmp_path, "qwen2")
    rng = random.Random(2)
    words = ["".join(rng.choices("abcdeghiklmnorstu", k=5)) for _ in range(70_000)]
    assert_same_ids(tmp_path, [" ".join(words + words[:500])])


def test_merges_as_pairs_or_strings(tmp_path):
    write_tokenizer(tmp_path, "llama3")
    rows = [{"text": text} for text in random_texts(100)]
    from_pairs = run_lines("tokenize", "--model", tmp_path, rows=rows)
    with edit_json(tmp_path / "tokenizer.json") as file:
        file["model"]["merges"] = [f"{left} {right}" for left, right in file["model"]["merges"]]
    assert run_lines("tokenize", "--model", tmp_path, rows=rows) == from_pairs


@pytest.mark.parametrize("individual_digits", [True, False])
def test_digits_step_counts_when_no_class_drops_it(tmp_path, individual_digits):
    write_tokenizer(tmp_path, "smollm2")
    with edit_json(tmp_path / "tokenizer_config.json") as config:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    with edit_json(tmp_path / "tokenizer.json") as file:
        file["pre_tokenizer"]["pretokenizers"][0]["individual_digits"] = individual_digits
    assert_same_ids(tmp_path, random_texts(200))


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3", "llama"])
def test_model_type_can_overrule_the_class(tmp_path, model_type):
    write_tokenizer(tmp_path, "llama3")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert_same_ids(tmp_path, [" zebra 1234567890", *random_texts(100)])


def test_cased_bert(tmp_path):
    write_tokenizer(tmp_path, "bert")
    with edit_json(tmp_path / "tokenizer_config.json") as config:
        config["do_lower_case"] = False
    assert_same_ids(tmp_path, random_texts(100))


@pytest.mark.parametrize("family", ["qwen3", "bert"])
def test_flags_of_added_tokens(tmp_path, family):
    size = write_tokenizer(tmp_path, family).get_vocab_size()
    plain = dict.fromkeys(["special", "normalized", "lstrip", "rstrip", "single_word"], False)
    tokens = [
        {**plain, "content": "<L>", "lstrip": True},
        {**plain, "content": "<R>", "rstrip": True},
        {**plain, "content": "<R>>"},
        {**plain, "content": "Ne\u0301e", "normalized": True},
    ]
    with edit_json(tmp_path / "tokenizer.json") as file:
        file["added_tokens"] += [{**token, "id": size + i} for i, token in enumerate(tokens)]
    assert_same_ids(tmp_path, random_texts(300, ["<L>", "<R>", ">", "Née", "NEE", "Ne\u0301e"]))


def test_token_added_only_in_the_config(tmp_path):
    size = write_tokenizer(tmp_path, "llama3").get_vocab_size()
    with edit_json(tmp_path / "tokenizer_config.json") as config:
        config["added_tokens_decoder"] = {str(size): {"content": "<|new|>", "special": True}}
    assert_same_ids(tmp_path, ["a<|new|>b<|eot_id|>"])


SPLIT = ("pre_tokenizer", "pretokenizers", 0)
FRAME = ("post_processor", "processors", 1)
FAULTS = [
    (("model",), [], "model type"),
    (("model", "type"), "Unigram", "Unigram"),
    (("model", "vocab"), [], "model.vocab"),
    (("model", "vocab", "a"), -1, 'id of "a"'),
    (("model", "vocab", "a"), 1e12, 'id of "a"'),
    (("model", "merges"), None, "model.merges"),
    (("model", "merges", 3), ["a"], "merge 3"),
    (("model", "merges", 3), "q z", "qz"),
    (("model", "dropout"), 0.1, "dropout"),
    (("normalizer",), {"type": "NFKC"}, "NFKC"),
    (("pre_tokenizer",), {"type": "Metaspace"}, "Metaspace"),
    (("pre_tokenizer",), None, "without ByteLevel"),
    (("pre_tokenizer", "pretokenizers", 1, "add_prefix_space"), True, "add_prefix_space"),
    ((*SPLIT, "behavior"), "Removed", "Isolated"),
    ((*SPLIT, "pattern", "Regex"), "(a", "parenthesis"),
    ((*SPLIT, "pattern", "Regex"), r"\h+", r"\h+"),
    ((*SPLIT, "pattern", "Regex"), r"\p{N}{1,3}+", "}+"),
    (("added_tokens", 0, "content"), "", "needs content"),
    (("added_tokens", 0, "single_word"), True, "single_word"),
    ((*FRAME, "type"), "RobertaProcessing", "RobertaProcessing"),
    ((*FRAME, "single"), [], "text once"),
    ((*FRAME, "special_tokens", "<|begin_of_text|>", "ids"), [99999], "no token's"),
]


@pytest.mark.parametrize(("keys", "value", "cause"), FAULTS)
def test_bad_file_is_refused_by_name(tmp_path, keys, value, cause):
    write_tokenizer(tmp_path, "llama3")
    with edit_json(tmp_path / "tokenizer.json") as file:
        parent = file
        for key in keys[:-1]:
            parent = parent[key]
        parent[keys[-1]] = value
    stderr = run("tokenize", "--model", tmp_path, stdin='{"text": "a"}\n', status=2).stderr
    assert "tokenizer.json" in stderr
    assert cause in stderr
