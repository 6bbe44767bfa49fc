"""`twinroll embed` against transformers, pooled and truncated as sentence-transformers does."""

import random

import pytest
import torch
from peers import MINILM
from program import cached_model, run_lines
from text_samples import edit_json, random_text
from tiny_tokenizers import CORPUS
from transformers import AutoModel, AutoTokenizer

POOLINGS = {
    "mean_tokens": lambda hidden: hidden.mean(0),
    "cls_token": lambda hidden: hidden[0],
    "lasttoken": lambda hidden: hidden[-1],
}
# transformers reads <think> as a control token, while a text to embed stays text.
SENTENCES = [sentence.replace("think>", "thought>") for sentence in CORPUS]
LONG_TEXT = " ".join(SENTENCES * 8)
TEXTS = ["", "a", *SENTENCES, LONG_TEXT]


def embed(folder, texts):
    rows = [{"text": text} for text in texts]
    answers = run_lines("embed", "--model", folder, "--device", "cpu", rows=rows)
    return torch.tensor([answer["embedding"] for answer in answers])


@torch.no_grad()
def assert_same_vectors(folder, texts, pooling, max_tokens):
    model = AutoModel.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for text, vector in zip(texts, embed(folder, texts), strict=True):
        inputs = tokenizer(text, truncation=True, max_length=max_tokens, return_tensors="pt")
        pooled = POOLINGS[pooling](model(**inputs).last_hidden_state[0])
        # Between unit vectors, this distance is a cosine of 1 - 5e-9.
        assert (vector - pooled / pooled.norm()).norm() < 1e-4, text[:80]


def test_bert(tiny_model):
    assert_same_vectors(tiny_model("bert"), TEXTS, "mean_tokens", 256)


def test_qwen3(tiny_model):
    assert_same_vectors(tiny_model("qwen3-embedding"), TEXTS, "lasttoken", 4096)


def test_real_weights():
    assert_same_vectors(cached_model(MINILM), TEXTS, "mean_tokens", 256)


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("family", ["bert", "qwen3-embedding"])
def test_the_folder_decides_pooling_and_length(model_copy, family, pooling):
    folder = model_copy(family)
    with edit_json(folder / "1_Pooling/config.json") as config:
        config.update({f"pooling_mode_{mode}": mode == pooling for mode in POOLINGS})
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 20}')
    assert_same_vectors(folder, TEXTS, pooling, 20)


@pytest.mark.parametrize(("model_max_length", "max_tokens"), [(40, 40), (10**30, 512)])
def test_length_falls_back_on_the_tokenizer_and_the_model(model_copy, model_max_length, max_tokens):
    folder = model_copy("bert")
    (folder / "sentence_bert_config.json").unlink()
    with edit_json(folder / "tokenizer_config.json") as config:
        config["model_max_length"] = model_max_length
    assert_same_vectors(folder, [LONG_TEXT], "mean_tokens", max_tokens)


@pytest.mark.parametrize("family", ["bert", "qwen3-embedding"])
def test_many_texts_across_batches(tiny_model, family):
    """Short texts fill a batch by their number, and longer ones by their tokens."""
    rng = random.Random(0)
    distinct = ["", "a", "mug", *(random_text(rng) for _ in range(20))]
    picks = [rng.randrange(3) for _ in range(300)] + [rng.randrange(23) for _ in range(300)]
    vectors = embed(tiny_model(family), [distinct[i] for i in picks])
    assert torch.equal(vectors, embed(tiny_model(family), distinct)[picks])
