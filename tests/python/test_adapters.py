"""Adapters pass between twinroll and PEFT in both directions, and those that do not fit are
refused."""

import contextlib
import shutil

import pytest
import torch
from peers import (
    TEXTS,
    TINY_TOLERANCE,
    edit_tensors,
    largest_gap,
    load_decoder,
    readable,
    refusal,
    score,
    write_adapter,
)
from peft import AutoPeftModelForCausalLM, PeftConfig, PeftModel, get_peft_model
from program import ROOT, run, run_lines
from text_samples import edit_json
from tiny_models import DECODERS, write_model
from transformers import AutoTokenizer

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def tensor_name(layer, module, matrix):
    return f"base_model.model.model.layers.{layer}.{module}.lora_{matrix}.weight"


def load_adapted(folder, adapter):
    """PEFT's model, which must have had a use for every tensor and a tensor for every use."""
    model = get_peft_model(load_decoder(folder), PeftConfig.from_pretrained(adapter))
    result = model.load_adapter(adapter, "default")
    assert (result.missing_keys, result.unexpected_keys) == ([], [])
    return model.eval()


def assert_same_scores(folder, adapter):
    answers = score(folder, "--adapter", adapter)
    model = load_adapted(folder, adapter)
    assert largest_gap(answers, model) < TINY_TOLERANCE
    with model.disable_adapter():
        assert largest_gap(answers, model) > 0.05


def train(folder, run_dir, *overrides):
    """Returns the checkpoint of a short run, at a rate that changes the scores."""
    settings = ["method=grpo", "device=cpu", "eval.every=0", "run.steps=2", "rollout.tasks=4"]
    settings += ["env.max_turns=2", "rollout.group=4", "rollout.max_prompt_tokens=512"]
    settings += ["rollout.max_response_tokens=48", "train.lr=3e-3", "lora.rank=4", "lora.alpha=6"]
    config = ROOT / "configs/quickstart.json"
    run("train", config, f"model={folder}", f"run.dir={run_dir}", *settings, *overrides)
    return run_dir / "checkpoints/step-000002"


@pytest.fixture(scope="module")
def adapters(tiny_model, tmp_path_factory):
    """One from each writer, for the tiny qwen3."""
    folder = tiny_model("qwen3")
    return {
        "peft": write_adapter(tmp_path_factory.mktemp("peft"), folder),
        "twinroll": train(folder, tmp_path_factory.mktemp("run")),
    }


@pytest.fixture(params=["peft", "twinroll"])
def adapter(request, adapters, tmp_path):
    """A copy to edit, and so without checksums."""
    ignored = shutil.ignore_patterns("checksums.json")
    return shutil.copytree(adapters[request.param], tmp_path / "adapter", ignore=ignored)


def test_a_damaged_checkpoint_is_no_adapter(tiny_model, adapters, tmp_path):
    copy = shutil.copytree(adapters["twinroll"], tmp_path / "adapter")
    weights = bytearray((copy / WEIGHTS).read_bytes())
    weights[-4] ^= 1
    (copy / WEIGHTS).write_bytes(weights)
    message = refusal("score", tiny_model("qwen3"), "--adapter", copy)
    assert f"{WEIGHTS} does not match its checksum" in message


@pytest.mark.parametrize("family", DECODERS)
def test_peft_writes_and_twinroll_reads(tiny_model, tmp_path, family):
    assert_same_scores(tiny_model(family), write_adapter(tmp_path, tiny_model(family)))


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["q_proj", "v_proj"]},
        {"target_modules": ["self_attn.k_proj", "up_proj", "down_proj"]},
        {"target_modules": r".*\.(gate|o)_proj"},
        {"target_modules": r".*layers\.1\..*(q_proj|v_proj)"},
        {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1]},
        {"target_modules": ["layers.1.mlp.up_proj", "layers.0.self_attn.k_proj"]},
        {"exclude_modules": ["k_proj"]},
        {"use_rslora": True},
        {"dtype": torch.bfloat16},
        {"dtype": torch.float16, "init_lora_weights": "gaussian", "lora_dropout": 0.1},
        {"r": 1},
        {"r": 67},
    ],
    ids=str,
)
def test_peft_options(tiny_model, tmp_path, options):
    folder = tiny_model("qwen3")
    assert_same_scores(folder, write_adapter(tmp_path, folder, **options))


def test_generate_with_an_adapter(tiny_model, adapters):
    folder, adapter = tiny_model("qwen3"), adapters["peft"]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = PeftModel.from_pretrained(load_decoder(folder), adapter)
    inputs = tokenizer(TEXTS[0]["text"], return_tensors="pt")
    padding = list(range(len(tokenizer), model.config.vocab_size))
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=12, suppress_tokens=padding)
    expected = readable(tokenizer.decode(ids[0, -12:]))
    options = ["generate", "--model", folder, "--device", "cpu", "--max-tokens", 12]
    assert (
        readable(run_lines(*options, "--adapter", adapter, rows=TEXTS[:1])[0]["text"]) == expected
    )
    assert readable(run_lines(*options, rows=TEXTS[:1])[0]["text"]) != expected


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "llama3"])
def test_twinroll_writes_and_peft_reads(model_copy, tmp_path, family):
    folder = model_copy(family)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    checkpoint = train(folder, tmp_path / "run")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert_same_scores(folder, checkpoint)


def test_peft_finds_the_base_model_of_a_checkpoint(tiny_model, adapters):
    model = AutoPeftModelForCausalLM.from_pretrained(adapters["twinroll"], dtype=torch.float32)
    answers = score(tiny_model("qwen3"), "--adapter", adapters["twinroll"])
    assert largest_gap(answers, model) < TINY_TOLERANCE


def test_training_on_from_a_partial_rslora_adapter(tiny_model, tmp_path):
    folder = tiny_model("qwen3")
    start = write_adapter(tmp_path / "start", folder, target_modules=["v_proj"], use_rslora=True)
    checkpoint = train(folder, tmp_path / "run", f"lora.init={start}", "train.lr=0")
    answers = score(folder, "--adapter", start)
    assert largest_gap(answers, load_adapted(folder, checkpoint)) < TINY_TOLERANCE


@pytest.mark.parametrize(
    "name", [tensor_name(2, "mlp.up_proj", "A"), "base_model.model.lm_head.lora_A.weight"]
)
def test_unknown_tensor(tiny_model, adapter, name):
    with edit_tensors(adapter / WEIGHTS) as tensors:
        tensors[name] = torch.ones(8, 96)
    assert f"{name} is unknown" in refusal("score", tiny_model("qwen3"), "--adapter", adapter)


@pytest.mark.parametrize(
    ("layers", "matrices"), [([1], "B"), ([0], "A"), ([1], "AB"), ([0, 1], "AB")], ids=str
)
def test_missing_tensors(tiny_model, adapter, layers, matrices):
    names = [tensor_name(layer, "self_attn.k_proj", m) for layer in layers for m in matrices]
    with edit_tensors(adapter / WEIGHTS) as tensors:
        for name in names:
            del tensors[name]
    assert f"{names[0]} is missing" in refusal("score", tiny_model("qwen3"), "--adapter", adapter)


def test_tensor_that_is_not_finite(tiny_model, adapter):
    name = tensor_name(1, "mlp.down_proj", "B")
    with edit_tensors(adapter / WEIGHTS) as tensors:
        tensors[name][0, 0] = torch.inf
    assert f"{name} is not finite" in refusal("score", tiny_model("qwen3"), "--adapter", adapter)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"r": 16}, "shape"),
        ({"r": 0}, "r must be"),
        ({"lora_alpha": None}, "lora_alpha"),
        ({"target_modules": ["q_proj"]}, "is unknown"),
    ],
    ids=str,
)
def test_config_that_does_not_fit(tiny_model, adapter, change, cause):
    with edit_json(adapter / CONFIG) as config:
        config.update(change)
    assert cause in refusal("score", tiny_model("qwen3"), "--adapter", adapter)


@pytest.mark.parametrize(
    "variant",
    [
        {"use_dora": True},
        {"rank_pattern": {"q_proj": 4}},
        {"alpha_pattern": {"q_proj": 4}},
        {"modules_to_save": ["norm"]},
        {"init_lora_weights": "pissa"},  # these two subtract their start from the base weights
        {"init_lora_weights": "olora"},
    ],
    ids=str,
)
def test_variants_are_refused_by_name(tiny_model, tmp_path, variant):
    folder = tiny_model("qwen3")
    message = refusal("score", folder, "--adapter", write_adapter(tmp_path, folder, **variant))
    assert next(iter(variant)) in message.replace(str(tmp_path), "")


def test_a_fine_tune_of_the_base_model_is_refused(model_copy, adapter):
    other = model_copy("qwen3")
    torch.manual_seed(0)
    with edit_tensors(other / "model.safetensors") as tensors:
        for tensor in tensors.values():
            tensor.add_(0.01 * tensor.std() * torch.randn_like(tensor))
    assert "another base model" in refusal("score", other, "--adapter", adapter)


def test_a_base_model_of_another_shape_is_refused(tiny_model, adapter):
    assert "another base model" in refusal("score", tiny_model("qwen2"), "--adapter", adapter)


def test_the_base_model_may_move_and_change_precision(tmp_path, adapter):
    assert_same_scores(write_model(tmp_path / "moved", "qwen3", torch.float32), adapter)


@pytest.mark.parametrize(
    ("named", "status"), [("mirror/tiny-chat-unsloth-bnb-4bit", 0), ("acme/Tiny-bnb-4bit", 2)]
)
def test_a_quantised_copy_may_be_the_base(
    tiny_model, adapters, tmp_path, monkeypatch, named, status
):
    repository = tmp_path / "hub/models--acme--Tiny-Chat"
    shutil.copytree(tiny_model("qwen3"), repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    adapter = shutil.copytree(adapters["peft"], tmp_path / "adapter")
    with edit_json(adapter / CONFIG) as config:
        config["base_model_name_or_path"] = named
    options = ["--model", "acme/Tiny-Chat", "--adapter", adapter]
    assert named in run("score", *options, status=status).stderr


def test_the_advice_for_a_pickled_adapter_works(tiny_model, adapters, tmp_path):
    folder, adapter = tiny_model("qwen3"), tmp_path / "adapter"
    load_adapted(folder, adapters["peft"]).save_pretrained(adapter, safe_serialization=False)
    code = refusal("score", folder, "--adapter", adapter).split("'")[-2]
    with contextlib.chdir(adapter):
        exec(code)
    assert score(folder, "--adapter", adapter) == score(folder, "--adapter", adapters["peft"])


def test_an_adapters_own_template_goes_wherever_the_adapter_does(model_copy, new_run, tmp_path):
    folder = model_copy("qwen3")
    adapter = write_adapter(tmp_path / "tuned", folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, pad_token="<|im_start|>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ pad_token }}## {{ m.role }}: {{ m.content }}<|im_end|>"
        "{% endfor %}{% if add_generation_prompt %}{{ pad_token }}## assistant:{% endif %}"
    )
    tokenizer.save_pretrained(adapter)
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    with edit_json(folder / "tokenizer_config.json") as config:
        config.pop("chat_template", None)
    messages = [{"role": "user", "content": "Hello"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    trained = new_run({"model": folder, "lora.init": adapter, "method": "grpo", "run.steps": 1})
    trained.train()
    shutil.rmtree(adapter)
    trained.train({"run.steps": 2})
    run("eval", trained.folder, "--episodes", tmp_path / "eval.jsonl")
    assert all(turn["prompt"].endswith("<|im_start|>## assistant:") for turn in trained.turns())
    assert "## assistant:" in (tmp_path / "eval.jsonl").read_text()
    run("export", trained.folder, tmp_path / "export")
    exported = AutoTokenizer.from_pretrained(tmp_path / "export")
    assert (
        exported.apply_chat_template(messages, add_generation_prompt=True)["input_ids"] == expected
    )
    (answer,) = score(folder, "--adapter", tmp_path / "export", rows=[{"messages": messages}])
    assert answer["ids"] == expected


def test_a_base_model_that_is_not_here(tiny_model, adapters, tmp_path):
    """PEFT's files only name their base, so shapes are then all that can be checked."""
    adapter = shutil.copytree(adapters["peft"], tmp_path / "adapter")
    with edit_json(adapter / CONFIG) as config:
        config["base_model_name_or_path"] = "nobody/nothing"
    result = run("score", "--model", tiny_model("qwen3"), "--adapter", adapter)
    assert "nobody/nothing" in result.stderr
    assert "has the shape" in refusal("score", tiny_model("qwen2"), "--adapter", adapter)
