"""`twinroll score` and `generate` against transformers."""

import json
import re
from collections import Counter

import pytest
import torch
from peers import (
    REAL_TOLERANCE,
    SMOLLM2,
    TEXTS,
    TINY_TOLERANCE,
    edit_tensors,
    largest_gap,
    load_decoder,
    readable,
    score,
)
from program import cached_model, run, run_lines
from text_samples import edit_json
from tiny_models import DECODERS, write_model
from tiny_tokenizers import CORPUS
from transformers import AutoTokenizer, TopKLogitsWarper, TopPLogitsWarper

QUESTION = [{"role": "user", "content": "Where is the mug?"}]
CHAT = [{"role": "system", "content": "Be brief."}, *QUESTION]
MESSAGES = [
    {"messages": QUESTION},
    {"messages": [*CHAT, {"role": "assistant", "content": "On the shelf."}]},
]
PROMPTS = [{"text": "Go to the"}, {"text": CORPUS[0]}, {"messages": QUESTION}, {"messages": CHAT}]


def encode(tokenizer, row):
    if "text" in row:
        return tokenizer(row["text"])["input_ids"]
    is_open = row["messages"][-1]["role"] != "assistant"
    return tokenizer.apply_chat_template(
        row["messages"], add_generation_prompt=is_open, enable_thinking=False, return_dict=False
    )


def assert_same_scores(folder, rows=TEXTS, tolerance=TINY_TOLERANCE):
    answers = score(folder, rows=rows)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert [answer["ids"] for answer in answers] == [encode(tokenizer, row) for row in rows]
    assert largest_gap(answers, load_decoder(folder)) < tolerance
    return answers


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("family", DECODERS)
def test_score(tmp_path, family, dtype):
    assert_same_scores(write_model(tmp_path, family, dtype), TEXTS + MESSAGES)


def test_score_real_weights():
    assert_same_scores(cached_model(SMOLLM2), [TEXTS[0], *MESSAGES], REAL_TOLERANCE)


def test_score_lines_that_repeat_nest_and_fill_several_trees(tiny_model):
    long_text = " ".join(CORPUS[:3] * 14)
    texts = [long_text, "a", CORPUS[0], long_text[:900], CORPUS[0], long_text[7:2000]]
    answers = assert_same_scores(tiny_model("qwen3"), [{"text": text} for text in texts])
    assert len(answers[0]["ids"]) > 1024


def test_score_nothing(tiny_model):
    assert score(tiny_model("qwen2"), rows=[{"text": ""}]) == [{"ids": [], "logprobs": []}]
    assert score(tiny_model("qwen2"), rows=[]) == []


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("qwen3", {"hidden_size": 80, "head_dim": 128}),
        ("qwen3", {"attention_bias": True, "tie_word_embeddings": False}),
        ("llama3", {"head_dim": 32, "num_key_value_heads": 4}),
        ("llama3", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01}),
    ],
    ids=str,
)
def test_other_shapes(tmp_path, family, config):
    assert_same_scores(write_model(tmp_path, family, **config))


@pytest.mark.parametrize("family", DECODERS)
def test_shards(tiny_model, model_copy, family):
    folder = model_copy(family)
    (folder / "model.safetensors").unlink()
    load_decoder(tiny_model(family)).bfloat16().save_pretrained(folder, max_shard_size="150KB")
    assert len(list(folder.glob("model-*.safetensors"))) > 3
    assert score(folder) == score(tiny_model(family))


def test_mixed_types_in_one_fused_matrix(model_copy):
    folder = model_copy("qwen2")
    with edit_tensors(folder / "model.safetensors") as tensors:
        for name, dtype in [("k_proj", torch.float32), ("v_proj", torch.float16)]:
            key = f"model.layers.0.self_attn.{name}.weight"
            tensors[key] = (tensors[key].float() * 1.003).to(dtype)
    assert_same_scores(folder)


@pytest.mark.parametrize(
    ("family", "type_key"), [("qwen2", None), ("llama3", "rope_type"), ("llama3", "type")]
)
def test_rope_settings_at_the_top(tiny_model, model_copy, family, type_key):
    folder = model_copy(family)
    with edit_json(folder / "config.json") as config:
        rope = config.pop("rope_parameters")
        config["rope_theta"] = rope.pop("rope_theta")
        kind = rope.pop("rope_type")
        config["rope_scaling"] = {type_key: kind, **rope} if type_key else None
    assert assert_same_scores(folder) == score(tiny_model(family))


def test_empty_rope_scaling_leaves_rope_parameters_in_force(model_copy):
    folder = model_copy("llama3")
    with edit_json(folder / "config.json") as config:
        config["rope_scaling"] = {}
    assert_same_scores(folder)


def test_llama3_scaling_shows_in_these_texts(tiny_model, model_copy):
    folder = model_copy("llama3")
    with edit_json(folder / "config.json") as config:
        config["rope_parameters"] = {"rope_type": "default", "rope_theta": 5e5}
    assert largest_gap(assert_same_scores(folder), load_decoder(tiny_model("llama3"))) > 0.1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attention_factor": 0.7, "beta_fast": 4, "truncate": False},
        {"mscale": 3, "mscale_all_dim": 1},
    ],
    ids=str,
)
def test_yarn(tiny_model, model_copy, options):
    folder = model_copy("qwen2")
    with edit_json(folder / "config.json") as config:
        config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
        scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
        config["rope_scaling"] = {**scaling, **options}
    assert largest_gap(assert_same_scores(folder), load_decoder(tiny_model("qwen2"))) > 0.01


def test_tied_with_only_the_head_stored(tiny_model, model_copy):
    folder = model_copy("qwen3")
    with edit_tensors(folder / "model.safetensors") as tensors:
        tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    assert assert_same_scores(folder) == score(tiny_model("qwen3"))


@pytest.mark.parametrize("differs", [False, True])
def test_tied_with_a_stored_head(tiny_model, model_copy, differs):
    """transformers unties a stored head that differs from the embeddings."""
    folder = model_copy("qwen3")
    with edit_tensors(folder / "model.safetensors") as tensors:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        if differs:
            tensors["lm_head.weight"][-1] *= 8
    assert (assert_same_scores(folder) != score(tiny_model("qwen3"))) == differs


def generate(folder, *options, rows=PROMPTS, max_tokens=16):
    options = ["--model", folder, "--device", "cpu", "--max-tokens", max_tokens, *options]
    return [readable(answer["text"]) for answer in run_lines("generate", *options, rows=rows)]


def greedy(folder, rows=PROMPTS, max_tokens=16, masks_padding=True):
    """transformers' continuations, without their end-of-sequence token: (ids, texts)."""
    model, tokenizer = load_decoder(folder), AutoTokenizer.from_pretrained(folder)
    stop_ids = torch.tensor(model.generation_config.eos_token_id)
    padding = list(range(len(tokenizer), model.config.vocab_size)) if masks_padding else None
    continuations = []
    for row in rows:
        prompt = torch.tensor([encode(tokenizer, row)])
        ids = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=max_tokens,
            suppress_tokens=padding or None,
        )[0, prompt.shape[1] :]
        continuations.append(ids[~torch.isin(ids, stop_ids)].tolist())
    return continuations, [readable(tokenizer.decode(ids)) for ids in continuations]


@pytest.mark.parametrize("family", DECODERS)
def test_greedy(tiny_model, family):
    assert generate(tiny_model(family)) == greedy(tiny_model(family))[1]


def test_greedy_real_weights():
    folder = cached_model(SMOLLM2)
    rows = [{"text": "Once upon a"}, {"messages": [{"role": "user", "content": "What is 2+2?"}]}]
    assert generate(SMOLLM2, rows=rows, max_tokens=12) == greedy(folder, rows, max_tokens=12)[1]


def test_any_end_of_sequence_id_ends_a_response(model_copy):
    folder = model_copy("llama3")
    whole, _ = greedy(folder)
    with edit_json(folder / "generation_config.json") as config:
        config["eos_token_id"] += [whole[0][3], whole[1][6]]
    cut, texts = greedy(folder)
    assert whole[0][len(cut[0])] != whole[1][len(cut[1])]
    assert generate(folder) == texts


def test_padding_rows_are_scored_but_never_generated(model_copy):
    folder = model_copy("qwen2")
    n_tokens = len(AutoTokenizer.from_pretrained(folder))
    with edit_tensors(folder / "model.safetensors") as tensors:
        tensors["model.embed_tokens.weight"][n_tokens:] *= 8
    assert all(ids[0] >= n_tokens for ids in greedy(folder, masks_padding=False)[0])
    assert_same_scores(folder)
    assert generate(folder) == greedy(folder)[1]


def test_sampling_repeats_with_its_seed(tiny_model):
    def sample(seed):
        return generate(tiny_model("qwen3"), "--temperature", 1, "--seed", seed, rows=PROMPTS * 2)

    texts = sample(1)
    assert sample(1) == texts
    assert len({*texts, *sample(2)}) == 2 * len(texts)


def test_sampling_follows_the_tempered_softmax(model_copy):
    folder, n_draws = model_copy("qwen2"), 4000
    with edit_json(folder / "generation_config.json") as config:
        config.update(do_sample=True, temperature=2.0, top_k=2, top_p=0.1)  # all to be ignored
    tokenizer = AutoTokenizer.from_pretrained(folder)
    logits = load_decoder(folder)(torch.tensor([encode(tokenizer, PROMPTS[0])])).logits[0, -1]
    odds = Counter()
    for token, probability in enumerate((logits[: len(tokenizer)] / 0.6).softmax(-1).tolist()):
        odds["" if token in config["eos_token_id"] else readable(tokenizer.decode([token]))] += (
            probability
        )

    rows = PROMPTS[:1] * n_draws
    counts = Counter(generate(folder, "--temperature", 0.6, rows=rows, max_tokens=1))
    for text, probability in odds.most_common(12):
        assert abs(counts[text] - n_draws * probability) < 4 * (n_draws * probability) ** 0.5


def test_the_last_position_ends_a_response(model_copy):
    folder, rows = model_copy("qwen2"), PROMPTS[1:2]
    n_ids = len(score(folder, rows=rows)[0]["ids"])
    expected = {3: greedy(folder, rows, max_tokens=3)[1], 0: [""]}
    for room, texts in expected.items():
        with edit_json(folder / "config.json") as config:
            config["max_position_embeddings"] = n_ids + room
        assert generate(folder, rows=rows) == texts


@pytest.mark.parametrize("command", ["score", "generate"])
def test_a_line_past_the_last_position_is_refused(tiny_model, command):
    stdin = "\n".join(json.dumps({"text": text}) for text in ["a", "a mug " * 4096])
    message = run(command, "--model", tiny_model("qwen2"), stdin=stdin, status=2).stderr
    assert "line 2" in message
    assert "4096 positions" in message


@pytest.mark.parametrize(
    ("top_k", "top_p"), [(1, 1), (6, 1), (0, 1e-6), (0, 0.2), (0, 0.45), (12, 0.6)]
)
def test_top_k_and_top_p_keep_what_transformers_keeps(tiny_model, top_k, top_p):
    folder, n_draws = tiny_model("qwen2"), 1500
    model, tokenizer = load_decoder(folder), AutoTokenizer.from_pretrained(folder)
    logits = model(torch.tensor([encode(tokenizer, PROMPTS[0])])).logits[:, -1, : len(tokenizer)]
    logits = TopKLogitsWarper(top_k or len(tokenizer))(None, logits / 0.8)
    odds = Counter()
    for token, p in enumerate(TopPLogitsWarper(top_p)(None, logits)[0].softmax(-1).tolist()):
        is_stop = token in model.generation_config.eos_token_id
        odds["" if is_stop else readable(tokenizer.decode([token]))] += p
    odds = +odds
    assert n_draws * min(odds.values()) > 10  # so that every kept token comes up

    options = ["--temperature", 0.8, "--top-k", top_k, "--top-p", top_p]
    counts = Counter(generate(folder, *options, rows=PROMPTS[:1] * n_draws, max_tokens=1))
    assert set(counts) == set(odds)
    for text, probability in odds.items():
        assert abs(counts[text] - n_draws * probability) < 4 * (n_draws * probability) ** 0.5


def test_a_response_ends_before_its_first_stop_string(tiny_model):
    folder, rows = tiny_model("qwen3"), PROMPTS[:1]
    [whole] = run_lines("generate", "--model", folder, "--max-tokens", 40, rows=rows)
    early, late = re.findall("[a-z]{2}", whole["text"])[1:3]
    for stops in [late], [early, late], [late, early]:
        options = [word for stop in stops for word in ("--stop", stop)]
        [cut] = run_lines("generate", "--model", folder, "--max-tokens", 40, *options, rows=rows)
        assert cut["text"] == re.split("|".join(stops), whole["text"])[0]


def test_each_line_may_have_its_own_sampling_params(tiny_model):
    folder = tiny_model("qwen3")
    params = [{"temperature": 1, "top_p": 0.9}, {}, {"temperature": 2, "top_k": 9, "max_tokens": 5}]
    rows = [{**PROMPTS[0], "sampling_params": own} for own in params]
    texts = generate(folder, rows=rows)
    assert len(set(texts)) == len(rows)
    for i, own in enumerate(params):
        options = [word for key in own for word in ("--" + key.replace("_", "-"), own[key])]
        assert generate(folder, *options, rows=PROMPTS[:1] * len(rows))[i] == texts[i]


@pytest.mark.parametrize(
    "params", [{"top_p": 0}, {"top_k": 1.5}, {"temperature": "1"}, {"stop": [""]}, {"topk": 1}]
)
def test_bad_sampling_params_are_refused(tiny_model, params):
    stdin = json.dumps({"text": "a", "sampling_params": params})
    message = run("generate", "--model", tiny_model("qwen2"), stdin=stdin, status=2).stderr
    assert "line 1" in message
    assert next(iter(params)) in message


@pytest.mark.parametrize(("option", "value"), [("--top-p", 0), ("--top-k", -1)])
def test_a_bad_sampling_option_is_refused_by_name(tiny_model, option, value):
    result = run("generate", "--model", tiny_model("qwen2"), option, value, stdin="", status=2)
    assert option in result.stderr
