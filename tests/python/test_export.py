"""`twinroll export`, against transformers and PEFT, and what it does to folders."""

import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess

import pytest
import torch
from huggingface_hub import ModelCard
from peers import (
    TINY_TOLERANCE,
    edit_tensors,
    largest_gap,
    load_decoder,
    score,
    write_adapter,
)
from peft import AutoPeftModelForCausalLM, PeftModel
from program import BUILD, ROOT, full_only, run, run_lines, unsanitized
from runs import arguments, scripted_tasks, wait_until
from safetensors.torch import load_file
from test_chat import NAMED, conversations
from text_samples import edit_json
from tiny_models import DECODERS, write_model
from transformers import AutoModelForCausalLM, AutoTokenizer

ONE_STEP = {"method": "grpo", "run.steps": 1, "eval.every": 0}
CHAT = [{"role": "system", "content": "Tidy up."}, {"role": "user", "content": "A mug,  12 eggs"}]
TINY = {"hidden_size": 72, "intermediate_size": 40, "head_dim": 16}  # no whole blocks of rows


def export(source, folder, *options, **more):
    return run("export", source, folder, *options, **more).stderr


def manifest(folder):
    return json.loads((folder / "agent.json").read_bytes())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def weights(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


@pytest.fixture
def adapted(brief_run, tmp_path):
    """Gives a run of one step from a random adapter, so that it has an update in every layer."""

    def train(model, settings=None, **adapter):
        start = write_adapter(tmp_path / "start", model, **adapter)
        return brief_run(
            {**ONE_STEP, "model": model, "lora.init": start, **(settings or {})}
        ).train()

    return train


@pytest.fixture(scope="module")
def trained(brief_run):
    """Its best step is the first, since it never learns."""
    return brief_run({"run.steps": 2, "eval.every": 1, "train.lr": 0}).train()


@pytest.mark.parametrize("family", DECODERS)
def test_transformers_reproduces_our_logprobs(adapted, tiny_model, tmp_path, family):
    base = tiny_model(family)
    before, result = contents(base), adapted(base)
    export(result.folder, tmp_path / "adapter")
    export(result.folder, tmp_path / "merged", "--merge")
    assert contents(base) == before
    rows = [{"text": CHAT[1]["content"] * 3}, {"messages": CHAT}]
    ours = score(base, "--adapter", result.checkpoint(1), rows=rows)
    assert largest_gap(ours, load_decoder(base)) > 0.1

    merged, found = AutoModelForCausalLM.from_pretrained(
        tmp_path / "merged", output_loading_info=True
    )
    assert merged.dtype == torch.float32 and not any(found.values())
    peft = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype=torch.float32)
    for model in merged, peft, load_decoder(tmp_path / "adapter"):
        assert largest_gap(ours, model) < TINY_TOLERANCE
    assert manifest(tmp_path / "merged")["merge"]["max_logprob_gap"] < TINY_TOLERANCE
    for folder in tmp_path / "adapter", tmp_path / "merged":
        tokenizer = AutoTokenizer.from_pretrained(folder)
        options = manifest(folder)["chat"]["template_arguments"]
        chat = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, **options)
        assert [tokenizer(rows[0]["text"]).input_ids, chat.input_ids] == [a["ids"] for a in ours]


def run_card(folder, text):
    """Runs the code in the model card, and gives its variables."""
    code = (folder / "README.md").read_text().split("```")[1].removeprefix("python")
    names = {"folder": folder, "text": text}
    exec(code, names)
    return names


@pytest.mark.parametrize("options", [(), ("--merge",)])
def test_generate_stops_and_samples_as_validation_did(adapted, tmp_path, options):
    base, folder = write_model(tmp_path / "base", "qwen3", **TINY), tmp_path / "agent"
    words = AutoTokenizer.from_pretrained(base)
    old_end, end = words.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])
    with edit_json(base / "config.json") as config:
        config["eos_token_id"], n_rows = old_end, config["vocab_size"]
    with edit_json(base / "tokenizer_config.json") as config:
        config["eos_token"] = "<|endoftext|>"
    imposed = {"do_sample": True, "top_k": 2, "top_p": 0.5, "repetition_penalty": 3.0}
    imposed |= {"eos_token_id": old_end, "min_new_tokens": 5}
    (base / "generation_config.json").write_text(json.dumps(imposed))
    settings = {"eval.temperature": 0.7, "rollout.max_response_tokens": 24}
    export(adapted(base, {**settings, "rollout.response": "reasoning"}).folder, folder, *options)
    card = run_card(folder, "A mug")
    model, tokenizer, inputs = card["model"], card["tokenizer"], card["inputs"]
    assert tokenizer.eos_token_id == end and card["stops"] == ["</action>"]

    both = {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
    drawn = model.generate(**inputs, **both)
    assert n_rows > len(tokenizer)
    for scores, logits in zip(drawn.scores, drawn.logits, strict=True):
        assert torch.allclose(scores[0, : len(tokenizer)], logits[0, : len(tokenizer)] / 0.7)
        assert scores[0, len(tokenizer) :].isneginf().all()
    for token, n_tokens in (end, 1), (old_end, 1), (tokenizer.encode("a")[0], 24):
        output = model.generate(**inputs, sequence_bias=[[[token], 1e4]])
        assert output[0, inputs["input_ids"].shape[1] :].tolist() == [token] * n_tokens


def test_a_default_merge_keeps_one_step_at_the_default_rate(brief_run, tiny_model, tmp_path):
    base, folder = tiny_model("qwen3"), tmp_path / "merged"
    assert {tensor.dtype for tensor in weights(base).values()} == {torch.bfloat16}
    settings = {**ONE_STEP, "model": base, "train.lr": 1e-5, "eval.temperature": 0}
    result = brief_run(settings).train()
    assert "warning" not in export(result.folder, folder, "--merge")
    tuned = PeftModel.from_pretrained(load_decoder(base), result.checkpoint(1)).merge_and_unload()
    card = run_card(folder, "A mug")
    old, exact, new = (
        torch.cat([weight.flatten().float() for weight in model.parameters()])
        for model in (load_decoder(base), tuned, card["model"])
    )
    assert (new - exact).norm() < 0.01 * (exact - old).norm()
    assert not card["model"].generation_config.do_sample


def check_rounding(folder, base, checkpoint, dtype):
    """Against PEFT's own merge in fp32, rounded by PyTorch."""
    old, new = weights(base), weights(folder)
    exact = (
        PeftModel.from_pretrained(load_decoder(base), checkpoint).merge_and_unload().state_dict()
    )
    assert new.keys() == old.keys() and {tensor.dtype for tensor in new.values()} == {dtype}

    def flat(tensors):
        return torch.cat([tensors[name].flatten().float() for name in old])

    old, new, exact = flat(old), flat(new), flat(exact)
    if dtype == torch.float32:
        assert torch.allclose(new, exact, rtol=0, atol=2e-7)
        return
    # The two sums differ in their last bit, which now and then decides a tie.
    assert (new != exact.to(dtype)).float().mean() < 1e-3
    assert torch.allclose(new, exact, rtol=torch.finfo(dtype).eps * 0.51, atol=1e-7)
    updated, report = exact != old, manifest(folder)["merge"]
    assert torch.equal(new[~updated], old[~updated].to(dtype).float())
    error = (new - exact)[updated].norm() / (exact - old).norm()
    assert report["error"] == pytest.approx(error.item(), rel=0.01)
    unchanged = (new == old.to(dtype))[updated].float().mean()
    assert report["unchanged"] == pytest.approx(unchanged.item(), abs=0.002)


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_shards_are_summed_in_fp32_and_rounded_once(adapted, tmp_path, stored):
    base = write_model(tmp_path / "base", "qwen3", stored, **TINY)
    model = AutoModelForCausalLM.from_pretrained(base)
    model.model.embed_tokens.weight.data[0] *= 1e-4  # subnormal in fp16
    model.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    (base / "model.safetensors").unlink()
    shutil.copytree(tmp_path / "shards", base, dirs_exist_ok=True)
    assert len(list(base.glob("*.safetensors"))) > 2
    targets = ["k_proj", "up_proj", "down_proj"]
    result = adapted(
        base, {"train.lr": 0}, r=5, use_rslora=True, target_modules=targets, spread=1e-3
    )
    for name in None, "bfloat16", "float16":
        folder = tmp_path / str(name)
        export(result.folder, folder, "--merge", *(["--dtype", name] if name else []))
        dtype = getattr(torch, name or "float32")
        check_rounding(folder, base, tmp_path / "start", dtype)
        assert AutoModelForCausalLM.from_pretrained(folder).dtype == dtype


def test_the_reported_gap_is_that_of_the_runs_own_turns(adapted, tiny_model, tmp_path):
    base, folder = tiny_model("llama3"), tmp_path / "merged"
    result = adapted(base, spread=1e-3)
    said = export(result.folder, folder, "--merge", "--dtype", "bfloat16")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    models = (
        PeftModel.from_pretrained(load_decoder(base), result.checkpoint(1)),
        load_decoder(folder),
    )
    turns, gaps = {(turn["prompt"], turn["response"]) for turn in result.turns()}, []
    for texts in turns:
        prompt, response = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
        with torch.no_grad():
            a, b = (m(torch.tensor([prompt + response])).logits[0].log_softmax(-1) for m in models)
        gaps += [abs(a - b)[at, id].item() for at, id in enumerate(response, len(prompt) - 1)]
    report = manifest(folder)["merge"]
    assert (report["turns"], report["tokens"]) == (len(turns), len(gaps))
    assert max(gaps) > 20 * TINY_TOLERANCE
    assert report["max_logprob_gap"] == pytest.approx(max(gaps), abs=TINY_TOLERANCE)
    assert report["mean_logprob_gap"] == pytest.approx(sum(gaps) / len(gaps), abs=TINY_TOLERANCE)
    assert f"moved by {report['mean_logprob_gap']:.2g} on average" in said
    assert "warning" in said and "leave out --dtype" in said


@pytest.mark.parametrize("differs", [False, True])
def test_a_stored_head_stays_only_if_it_is_not_the_embedding(adapted, tmp_path, differs):
    base, folder = write_model(tmp_path / "base", "qwen3", **TINY), tmp_path / "merged"
    with edit_tensors(base / "model.safetensors") as tensors:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] * (1 + differs)
    result = adapted(base)
    export(result.folder, folder, "--merge", "--dtype=float32")
    assert ("lm_head.weight" in weights(folder)) == differs
    ours = score(base, "--adapter", result.checkpoint(1))
    assert largest_gap(ours, load_decoder(folder)) < TINY_TOLERANCE


@pytest.mark.parametrize(
    "name", [n if n in ("qwen3", "llama3.1") else pytest.param(n, marks=full_only) for n in NAMED]
)
def test_a_named_chat_format_becomes_the_template(brief_run, tmp_path, name):
    base, folder = write_model(tmp_path / "base", NAMED[name][0], **TINY), tmp_path / "agent"
    with edit_json(base / "tokenizer_config.json") as config:
        config["chat_template"] = "not the one that was used"
    export(brief_run({**ONE_STEP, "model": base, "chat.format": name}).train().folder, folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    theirs = AutoTokenizer.from_pretrained(base)
    theirs.chat_template = NAMED[name][1]
    for messages in list(conversations(with_thoughts=True))[:40]:
        for flag in False, True:
            options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": flag}
            expected = theirs.apply_chat_template(messages, **options)
            assert tokenizer.apply_chat_template(messages, **options) == expected
    rows = [{"messages": CHAT}]
    named = run_lines("tokenize", "--model", base, "--chat-format", name, rows=rows)
    assert run_lines("tokenize", "--model", folder, rows=rows) == named


@pytest.mark.parametrize("default_in_file", [True, False])
def test_named_templates_go_along_unless_a_format_is_named(brief_run, tmp_path, default_in_file):
    base = write_model(tmp_path / "base", "qwen3", **TINY)
    usual = AutoTokenizer.from_pretrained(base).chat_template
    named = {"tool_use": "{{ tools | tojson }}" + usual, "rag": "Sources." + usual}
    (base / "additional_chat_templates").mkdir()
    for name, template in named.items():
        (base / f"additional_chat_templates/{name}.jinja").write_text(template)
    (base / "chat_template.jinja").unlink(missing_ok=True)
    with edit_json(base / "tokenizer_config.json") as config:
        config["chat_template"] = "not the one that is used" if default_in_file else usual
    if default_in_file:
        (base / "chat_template.jinja").write_text(usual)

    for format in "auto", "chatml":
        result = brief_run({**ONE_STEP, "model": base, "chat.format": format}).train()
        killed = tmp_path / f"{format}.twinroll-partial/additional_chat_templates"
        killed.mkdir(parents=True)
        (killed / "stale.jinja").write_text("from an export that was killed")
        export(result.folder, tmp_path / format)
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / format)
        assert format != "auto" or tokenizer.chat_template == {"default": usual, **named}
        rows = [{"messages": CHAT, "tools": tools} for tools in (None, [{"name": "look"}])]
        ours = run_lines("tokenize", "--model", base, "--chat-format", format, rows=rows)
        options = {"add_generation_prompt": True, "enable_thinking": False}
        for row, answer in zip(rows, ours, strict=True):
            theirs = tokenizer.apply_chat_template(CHAT, tools=row["tools"], **options)
            assert theirs.input_ids == answer["ids"]


def test_which_checkpoint_is_taken_and_what_goes_along(trained, tmp_path):
    before = trained.files()
    said = export(trained.folder, tmp_path / "new/é st")
    assert "step 2 did not beat step 0" in said
    assert "Exporting step 2 " in said and f"export {trained.folder}/best" in said
    files = contents(tmp_path / "new/é st")
    assert sorted(files) == [
        *["README.md", "adapter_config.json", "adapter_model.safetensors", "agent.json"],
        *["generation_config.json", "skills.json", "tokenizer.json", "tokenizer_config.json"],
    ]
    assert json.loads(files["skills.json"]) == trained.bank(2) != trained.bank(1)
    assert ModelCard.load(tmp_path / "new/é st/README.md").data.library_name == "peft"

    (tmp_path / "best").mkdir()
    said = export(trained.folder / "best", f"{tmp_path}/best/")
    assert "Exporting step 1 " in said and "best validation" not in said
    assert json.loads((tmp_path / "best/skills.json").read_bytes()) == trained.bank(1)
    assert manifest(tmp_path / "best")["step"] == 1
    assert trained.files() == before


def test_a_checkpoint_finds_its_run_however_that_was_copied(trained, tmp_path):
    export(trained.folder / "best", tmp_path / "expected")
    (tmp_path / "config.json").write_text('{"method": "grpo"}')  # of no run
    followed = shutil.copytree(trained.folder, tmp_path / "followed")  # as by scp -r
    linked = shutil.copytree(trained.folder, tmp_path / "linked", symlinks=True)
    (linked / "checkpoints").rename(tmp_path / "elsewhere")
    (linked / "checkpoints").symlink_to(tmp_path / "elsewhere")
    for i, source in enumerate(["followed/best/", "linked/best", "linked/checkpoints/step-000001"]):
        export(source, f"agent{i}", cwd=tmp_path)
        assert contents(tmp_path / f"agent{i}") == contents(tmp_path / "expected")
    said = export(followed / "checkpoints/step-000002", tmp_path / "last")
    assert f"export {followed}/best." in said
    stray = shutil.copytree(trained.checkpoint(1), tmp_path / "kept/one")
    assert "config.json is missing" in export(stray, tmp_path / "no", status=2)


def test_without_episodes_or_the_environment(brief_run, tmp_path):
    result = brief_run({**ONE_STEP, **scripted_tasks("plain")}).train()
    system = "Walk. Reply with one action only."
    with edit_json(result.folder / "config.json") as config:
        command, config["env"]["command"] = config["env"]["command"], [str(tmp_path / "gone")]
    assert "warning" not in export(result.folder, tmp_path / "recorded")
    assert manifest(tmp_path / "recorded")["env"]["system"] == system

    shutil.rmtree(result.folder / "episodes")
    (result.folder / "prompt-format.json").unlink()
    said = export(result.folder, tmp_path / "neither", "--merge")
    assert "will lack the environment's system message" in said and "a fixed text" in said
    neither = manifest(tmp_path / "neither")
    assert neither["env"]["system"] is None and neither["merge"]["tokens"] > 0

    with edit_json(result.folder / "config.json") as config:
        config["env"]["command"] = command
    export(result.folder, tmp_path / "asked")
    assert manifest(tmp_path / "asked") == manifest(tmp_path / "recorded")


def test_a_run_keeps_its_prompt_format_when_its_environment_is_gone(brief_run, tmp_path):
    source = shutil.copy(ROOT / "envs/examples/guess.py", tmp_path)
    own = {"env.name": "python", "env.class": f"{source}:Guess", "rollout.response": "reasoning"}
    result = brief_run({**ONE_STEP, **own}).train()
    prompt = result.turns()[0]["prompt"]
    os.remove(source)
    shutil.rmtree(result.folder / "episodes")
    assert "warning" not in export(result.folder, tmp_path / "agent")
    env = manifest(tmp_path / "agent")["env"]
    assert f"system\n{env['system']}<|im_end|>" in prompt
    assert env["action_tags"] == [["<action>", "</action>"]]

    (result.folder / "prompt-format.json").write_text("{")
    assert "prompt-format.json" in export(result.folder, tmp_path / "damaged")
    assert manifest(tmp_path / "damaged")["env"]["system"] is None


def test_without_the_prompt_format_the_log_gives_the_system_message(brief_run, tmp_path):
    source = shutil.copy(ROOT / "envs/examples/guess.py", tmp_path)
    own = {"env.name": "python", "env.class": f"{source}:Guess", "rollout.response": "reasoning"}
    result = brief_run({**ONE_STEP, **own}).train()
    export(result.folder, tmp_path / "stored")
    (result.folder / "prompt-format.json").unlink()
    export(result.folder, tmp_path / "asked")
    assert manifest(tmp_path / "asked") == manifest(tmp_path / "stored")

    os.remove(source)
    assert "lack the environment's action syntax" in export(result.folder, tmp_path / "logged")
    env = manifest(tmp_path / "logged")["env"]
    assert env["system"] == manifest(tmp_path / "stored")["env"]["system"] and env["stops"] is None


def test_a_warm_start_is_exported(brief_run, trained, tmp_path):
    taught = brief_run({"sft.data": trained.folder, "sft.successes_only": False, "sft.epochs": 1})
    run("sft", taught.config, *arguments(taught.settings))
    export(taught.folder, tmp_path / "agent")
    described = manifest(tmp_path / "agent")
    assert described["method"] == "sft" and "skills" not in described
    assert f"system\n{described['env']['system']}<|im_end|>" in trained.turns()[0]["prompt"]


def test_a_moved_base_is_named_and_another_is_refused(adapted, tmp_path):
    base, moved = write_model(tmp_path / "base", "qwen3", **TINY), tmp_path / "moved"
    with edit_tensors(base / "model.safetensors") as tensors:
        tensors["model.embed_tokens.weight"][5, 5] = 1e5
    result = adapted(base)
    base.rename(moved)
    assert "--model" in export(result.folder, tmp_path / "agent", status=2)
    export(result.folder, tmp_path / "agent", "--model", moved)
    assert load_decoder(tmp_path / "agent").peft_config

    options = "--model", moved, "--merge", "--dtype", "float16"
    said = export(result.folder, tmp_path / "no", *options, status=2)
    assert "model.embed_tokens.weight is not finite in float16" in said
    with edit_tensors(moved / "model.safetensors") as tensors:
        tensors["model.layers.0.mlp.up_proj.weight"] *= -1
    assert "another base model" in export(result.folder, tmp_path / "no", *options, status=2)
    assert not list(tmp_path.glob("no*"))


def test_another_tokenizer_is_refused_by_export_and_eval(brief_run, tmp_path):
    base = write_model(tmp_path / "base", "qwen3", **TINY)
    result = brief_run({**ONE_STEP, "model": base}).train()
    with edit_json(base / "tokenizer.json") as tokenizer:
        tokenizer["model"]["merges"].pop()
    assert "tokenizer" in export(result.folder, tmp_path / "no", status=2)
    assert "tokenizer" in run("eval", result.folder, status=2).stderr


def test_bad_input_changes_nothing(trained, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/.hidden").write_text("mine")
    (tmp_path / "empty").mkdir()
    lone = shutil.copytree(trained.checkpoint(1), tmp_path / "full/a/lone")
    damaged = shutil.copytree(lone, tmp_path / "full/a/damaged")
    (damaged / "memory.json").write_text("{}")
    (tmp_path / "dots").mkdir()
    (tmp_path / "dots/.git").mkdir()
    before = sorted(tmp_path.rglob("*"))
    for words, cause in [
        ((trained.folder, "../full"), "is not empty"),
        ((trained.folder, "../dots"), "is not empty"),
        ((trained.folder, "../full/.hidden"), "as a folder"),
        ((trained.folder, "."), "the working folder"),
        ((trained.folder, ""), "name is empty"),
        ((trained.folder, "new", "--dtype", "float32"), "--dtype needs --merge"),
        ((trained.folder, "new", "--merge", "--dtype", "int8"), '"int8" is none of'),
        ((trained.folder, "new", "--marge"), "unknown option --marge"),
        ((trained.folder, "new", "more"), "a run and a new folder"),
        (("nowhere", "new"), "cannot read nowhere"),
        ((trained.folder / "checkpoints", "new"), "is neither a checkpoint nor a run"),
        ((lone, "new"), "config.json is missing"),
        ((damaged, "new"), "is damaged"),
    ]:
        assert cause in export(*words, status=2, cwd=tmp_path / "empty")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_private_folder_stays_private(trained, tmp_path):
    (tmp_path / "agent").mkdir(mode=0o700)
    export(trained.folder, tmp_path / "agent", umask=0o022)
    assert (tmp_path / "agent").stat().st_mode & 0o777 == 0o700


def test_a_failed_write_leaves_nothing(trained, tmp_path):
    export(trained.folder, tmp_path / "whole", "--merge", "--dtype", "float32")
    n_bytes = (tmp_path / "whole/model.safetensors").stat().st_size - 1

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))

    options = "--merge", "--dtype", "float32"
    said = export(trained.folder, tmp_path / "cut", *options, status=1, preexec_fn=fill_the_disk)
    assert "model.safetensors" in said
    assert os.listdir(tmp_path) == ["whole"]


def test_an_unfinished_export_is_cleared_unless_it_is_running(trained, tmp_path):
    scratch = tmp_path / "agent.twinroll-partial"
    scratch.mkdir()
    (scratch / "model.safetensors").write_text("half")
    lock = os.open(scratch, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    assert "another twinroll" in export(trained.folder, tmp_path / "agent", status=2)
    assert contents(scratch) == {"model.safetensors": b"half"}
    os.close(lock)
    export(trained.folder, tmp_path / "agent")
    assert os.listdir(tmp_path) == ["agent"]
    assert "model.safetensors" not in contents(tmp_path / "agent")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE])
def test_an_interrupted_export_leaves_nothing(trained, tmp_path, ending):
    source = shutil.copytree(trained.folder, tmp_path / "run")
    base = json.loads((source / "config.json").read_bytes())["model"]
    base = shutil.copytree(base, tmp_path / "base")
    os.mkfifo(base / "LICENSE")  # holds the export up, once the weights are written
    command = [BUILD / "twinroll", "export", source, tmp_path / "agent", "--merge", "--model", base]
    with subprocess.Popen(["env", "--default-signal", *command], stderr=subprocess.PIPE) as process:
        try:
            wait_until((tmp_path / "agent.twinroll-partial/config.json").exists, process)
        finally:
            process.send_signal(ending)
    assert process.returncode == -ending
    assert sorted(os.listdir(tmp_path)) == ["base", "run"]


@full_only
@unsanitized
def test_merging_takes_less_memory_than_the_model(brief_run, tmp_path):
    """The limit counts all that a process allocates, but not the files that it maps to read."""
    sizes = {"num_hidden_layers": 48, "hidden_size": 512, "intermediate_size": 2048}
    base = write_model(tmp_path / "base", "smollm2", **sizes, num_attention_heads=8)
    n_bytes = (base / "model.safetensors").stat().st_size // 2
    result = brief_run({**ONE_STEP, "model": base}).train()
    export(
        *(result.folder, tmp_path / "merged", "--merge", "--dtype", "float32"),
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (n_bytes, n_bytes)),
    )
    assert manifest(tmp_path / "merged")["merge"]["max_logprob_gap"] < 10 * TINY_TOLERANCE
