"""Tiny models that give fixed replies, whatever the prompt."""

import torch
from peers import edit_tensors
from transformers import AutoTokenizer


def teach_replies(folder, *replies):
    """Makes a copy of a tiny Qwen give each reply with equal chance. A reply is a list of pieces,
    each of which becomes one token that predicts the next. No piece may occur twice."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([piece for reply in replies for piece in reply])
    tokenizer.save_pretrained(folder)
    with edit_tensors(folder / "model.safetensors") as tensors:
        for name, tensor in tensors.items():
            if name.split(".")[-2] in ("o_proj", "out_proj", "down_proj"):
                tensor.zero_()
        tensors["model.norm.weight"].fill_(1)
        table = tensors["model.embed_tokens.weight"].zero_()
        head = tensors["lm_head.weight"] = torch.zeros_like(table)
        table[:, 0], n_places = 1, 1
        for reply in replies:
            place = 0
            for token in tokenizer.convert_tokens_to_ids(reply):
                head[token, place], head[token, -n_places] = 4, 1  # the second lets it learn
                place, n_places = n_places, n_places + 1
                table[token, 0], table[token, place] = 0, 1
            head[tokenizer.convert_tokens_to_ids("<|im_end|>"), place] = 4
    return folder
