"""Small tokenizers with each family's published pipeline, special tokens and chat template."""

import json
from pathlib import Path

import chat_templates
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

BPE_TOKENS = 600
CORPUS = [
    "You are a helpful assistant in the kitchen. Your task is to put a clean mug on the shelf.",
    "system\n\nuser\n\nassistant\n\nGo to the table, take the apple, open the fridge.\n\n\n",
    "It's 12:30 on 26 Jul 2024; we'll count 1234567890 and 100 of them, and THEY'RE done!\r\n",
    "<action>look around</action> <think>Nothing happens...</think>\n \n    indented\t\ttext   ",
    "Café naïve façade Ångström señor. Привет, мир! 你好，世界。안녕하세요 こんにちは 🙂🙂👍🏽",
    "aaaaaaaa 00000000 ........ \n\n\n\n         !!!! (a + b) == {task} [1, 2]",
]
_WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CHATML_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_BYTES = pre_tokenizers.ByteLevel.alphabet()


def _split_words(digits, pattern=_WORD_PATTERN):
    pattern = Regex(pattern.replace("DIGITS", digits))
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(pattern, "isolated"), bytes_only])


def _train_bpe(pre_tokenizer, alphabet=_BYTES, first_tokens=(), **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=BPE_TOKENS,
        initial_alphabet=alphabet,
        special_tokens=list(first_tokens),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def _frame(tokenizer, single, *names):
    ids = [(name, tokenizer.token_to_id(name)) for name in names]
    return processors.TemplateProcessing(single=single, special_tokens=ids)


def _qwen(template, tags, pattern=_WORD_PATTERN):
    tokenizer = _train_bpe(_split_words(r"\p{N}", pattern))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens(_CHATML_TOKENS)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return tokenizer, {
        "tokenizer_class": "Qwen2Tokenizer",
        "chat_template": template,
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "unk_token": None,
    }


def _qwen2():
    return _qwen(chat_templates.QWEN2, ["<tool_call>", "</tool_call>"])


def _qwen3(pattern=_WORD_PATTERN):
    tags = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
    return _qwen(chat_templates.QWEN3, tags, pattern)


def _qwen3_5():
    """Marks count as letters. test_qwen3_5.py gives it its published template."""
    pattern = _WORD_PATTERN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+")
    tokenizer, config = _qwen3(pattern.replace(r"\s\p{L}", r"\s\p{L}\p{M}"))
    return tokenizer, {**config, "tokenizer_class": "Qwen3_5Tokenizer"}


def _qwen3_embedding():
    tokenizer, config = _qwen3()
    frame = _frame(tokenizer, "$A <|endoftext|>", "<|endoftext|>")
    tokenizer.post_processor = processors.Sequence([tokenizer.post_processor, frame])
    return tokenizer, config


def _llama3():
    trained = json.loads(_train_bpe(_split_words(r"\p{N}{1,3}"), ignore_merges=True).to_str())
    vocab = trained["model"]["vocab"]
    vocab["Ġzebra"] = len(vocab)  # no merge leads to it, so only ignore_merges finds it
    tokenizer = Tokenizer.from_str(json.dumps(trained))
    names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eom_id", "eot_id"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    frame = _frame(tokenizer, "<|begin_of_text|> $A", "<|begin_of_text|>")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame])
    return tokenizer, {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": chat_templates.LLAMA3_1,
        "bos_token": "<|begin_of_text|>",
        "eos_token": "<|eot_id|>",
    }


def _smollm2():
    digits = pre_tokenizers.Digits(individual_digits=True)
    steps = pre_tokenizers.Sequence([digits, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    alphabet = [letter for letter in _BYTES if letter not in "ĄĆñò"]  # SmolLM2 lacks these too
    return _train_bpe(steps, alphabet, _CHATML_TOKENS), {
        "tokenizer_class": "GPT2Tokenizer",
        "chat_template": chat_templates.SMOLLM2,
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
        "pad_token": "<|im_end|>",
        "unk_token": "<|endoftext|>",
    }


def _bert():
    # WordPieceTrainer breaks ties differently on each run, so the pieces come from BPE's trainer.
    pieces = Tokenizer(models.BPE())
    pieces.normalizer = normalizers.BertNormalizer()
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pieces.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=250, show_progress=False))
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ["pad", "unk", "cls", "sep", "mask"]}
    words = sorted(pieces.get_vocab())
    tokens = [*roles.values(), *words, *(f"##{word}" for word in words)]

    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}))
    tokenizer.normalizer = pieces.normalizer
    tokenizer.pre_tokenizer = pieces.pre_tokenizer
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(list(roles.values()))
    tokenizer.post_processor = _frame(tokenizer, "[CLS] $A [SEP]", "[CLS]", "[SEP]")
    tokenizer.enable_truncation(128)  # as in MiniLM's file; tokenizer(text) ignores both
    tokenizer.enable_padding(length=128)
    return tokenizer, {"tokenizer_class": "BertTokenizer", "do_lower_case": True, **roles}


_BUILDERS = {
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "qwen3.5": _qwen3_5,
    "llama3": _llama3,
    "smollm2": _smollm2,
    "qwen3-embedding": _qwen3_embedding,
    "bert": _bert,
}
FAMILIES = list(_BUILDERS)


def write_tokenizer(path: Path, family: str) -> Tokenizer:
    """Writes tokenizer.json and tokenizer_config.json; the same ones every time."""
    tokenizer, config = _BUILDERS[family]()
    path.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
    return tokenizer
