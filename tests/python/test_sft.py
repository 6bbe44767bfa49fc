"""`sft`, against PyTorch and PEFT, and as a warm start."""

import gzip
import json

import pytest
import torch
from peers import add_adapter, load_decoder
from program import parse_lines, run
from runs import arguments
from safetensors.torch import load_file
from test_all_weights import joined
from transformers import AutoTokenizer


def chat(*contents, system=None):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + messages}


CHATS = [
    chat("Where is the mug?", "on the shelf"),
    chat("Heat the egg.", "take egg", "You hold it.", "heat egg", "Thanks.", system="Be brief."),
    chat("Où est le café ?", "là-bas"),
]
# With beta1 = 0 the first moment is the gradient.
ONE_UPDATE = {"sft.epochs": 1, "sft.batch": 999, "train.beta1": 0, "train.max_grad_norm": 0}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


@pytest.fixture
def sft(new_run):
    def teach(data, settings=None, status=0, **options):
        taught = new_run({"sft.data": data, **(settings or {})})
        command = ["sft", taught.config, *arguments(taught.settings)]
        taught.stderr = run(*command, status=status, **options).stderr
        return taught

    return teach


def assistant_losses(model, tokenizer, messages):
    """Of each assistant token, the end of its turn included, with the prompt of a rollout."""
    for i, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        options = {"add_generation_prompt": True, "enable_thinking": False, "tokenize": False}
        prompt = tokenizer(tokenizer.apply_chat_template(messages[:i], **options)).input_ids
        response = tokenizer(message["content"] + "<|im_end|>").input_ids
        logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
        yield torch.nn.functional.cross_entropy(
            logits[:, : len(tokenizer)], torch.tensor(response), reduction="none"
        )


@pytest.mark.parametrize("gpus", [1, 2])
def test_loss_and_gradient_are_those_of_the_assistants_tokens(sft, tiny_model, tmp_path, gpus):
    folder = tiny_model("qwen3")
    model = add_adapter(load_decoder(folder), init_lora_weights=False)
    model.save_pretrained(tmp_path / "start")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    losses = torch.cat(
        [x for c in CHATS for x in assistant_losses(model, tokenizer, c["messages"])]
    )
    losses.mean().backward()

    settings = {**ONE_UPDATE, "lora.init": tmp_path / "start", "gpus": gpus, "env.name": "unused"}
    taught = sft(
        write_lines(tmp_path / "chats.jsonl", CHATS), {**settings, "rollout.temperature": 3}
    )
    (line,) = taught.metrics()
    assert line["tokens/response"] == len(losses)
    assert line["sft/loss"] == pytest.approx(losses.mean().item(), rel=1e-5)
    ours = load_file(taught.folder / "checkpoints/step-000001/moment1.safetensors")
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            error = ours[name.replace(".default", "")] - parameter.grad
            assert error.norm() < 1e-4 * parameter.grad.norm(), name


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
def test_the_gradient_of_all_weights(sft, tiny_model, tmp_path, family):
    folder = tiny_model(family)
    model, tokenizer = load_decoder(folder), AutoTokenizer.from_pretrained(folder)
    losses = [x for c in CHATS for x in assistant_losses(model, tokenizer, c["messages"])]
    torch.cat(losses).mean().backward()
    settings = {**ONE_UPDATE, "model": folder, "train.weights": "all", "gpus": 2}
    ours = joined(
        sft(write_lines(tmp_path / "chats.jsonl", CHATS), settings).checkpoint(1), "moment1"
    )
    for name, parameter in model.named_parameters():
        assert (ours[name] - parameter.grad.flatten()).norm() < 1e-4 * parameter.grad.norm(), name


def test_logged_episodes_are_trained_on_their_own_prompts(sft, new_run, tiny_model):
    played = new_run({"method": "grpo", "run.steps": 1, "rollout.window": 2}).train()
    settings = {**ONE_UPDATE, "sft.successes_only": False, "rollout.window": 2}
    (line,) = sft(played.folder, settings).metrics()

    model, tokenizer = (
        load_decoder(tiny_model("qwen3")),
        AutoTokenizer.from_pretrained(tiny_model("qwen3")),
    )
    losses = []
    for turn in played.turns():
        prompt, response = (
            tokenizer(t).input_ids for t in (turn["prompt"], turn["response"] + "<|im_end|>")
        )
        with torch.no_grad():
            logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
        losses += (
            -logits[:, : len(tokenizer)].log_softmax(-1)[range(len(response)), response]
        ).tolist()
    assert line["tokens/response"] == len(losses)
    assert line["sft/loss"] == pytest.approx(sum(losses) / len(losses), rel=1e-5)


def episode(*actions, success=True, task_id="train/hot-egg-shelf", **more):
    turns = [{"observation": "A room.", "action": a, "valid": a != "oops"} for a in actions]
    return {"task_id": task_id, "task": "Heat an egg.", "success": success, "turns": turns, **more}


def test_failures_errors_and_invalid_turns_are_left_out(sft, tmp_path):
    def count(rows, settings=None):
        data = write_lines(tmp_path / "episodes.jsonl", rows)
        return sft(data, {**ONE_UPDATE, **(settings or {})}).metrics()[0]["tokens/response"]

    good, lost = episode("take egg"), episode("take egg", success=False)
    n_tokens = count([good])
    assert count([episode("oops", "take egg"), lost, episode("take egg", error="died")]) == n_tokens
    assert count([good, lost], {"sft.successes_only": False}) == 2 * n_tokens
    assert count([good], {"rollout.response": "reasoning"}) > n_tokens


def test_training_starts_from_the_adapter_which_is_its_reference(sft, new_run, tmp_path):
    taught = sft(write_lines(tmp_path / "chats.jsonl", CHATS), {"sft.epochs": 12, "sft.lr": 0.01})
    losses = [line["sft/loss"] for line in taught.metrics()]
    assert len(losses) == 12 and losses[-1] < 0.9 * losses[0]
    assert json.loads(run("eval", taught.folder).stdout)["step"] == 12

    one_update = {"run.steps": 1, "train.minibatch_turns": 999}
    warm, cold = (
        new_run({**one_update, **more}).train() for more in ({"lora.init": taught.folder}, {})
    )
    assert warm.metrics()[1]["policy/kl"] == 0
    assert warm.metrics()[1]["policy/entropy"] != cold.metrics()[1]["policy/entropy"]
    saved = json.loads((warm.folder / "config.json").read_bytes())
    assert saved["lora"]["init"].endswith("checkpoints/step-000012")
    assert "another method" in taught.train(status=2).stderr
    assert "twinroll sft" in run("train", taught.folder / "config.json", status=2).stderr


def test_it_resumes_on_the_same_data_only(sft, tmp_path):
    data = write_lines(tmp_path / "chats.jsonl", CHATS)
    taught = sft(data, {"sft.batch": 2})
    whole = taught.results()
    for step in (3, 4):
        (taught.folder / f"checkpoints/step-{step:06}").rename(tmp_path / f"gone-{step}")
    assert "resuming from" in run("sft", taught.folder / "config.json").stderr
    assert taught.results() == whole
    write_lines(data, CHATS[::-1])
    assert "another sft.digest" in run("sft", taught.folder / "config.json", status=2).stderr


def test_a_file_as_people_save_it_gives_the_same_run(sft, tmp_path):
    clean = sft(write_lines(tmp_path / "chats.jsonl", CHATS))
    (tmp_path / "mes données").mkdir()
    text = "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in CHATS)
    (tmp_path / "mes données/a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert sft(tmp_path / "mes données").results() == clean.results()


def with_reply(**members):
    question, reply = CHATS[0]["messages"]
    return {"messages": [question, {**reply, **members}]}


def test_empty_tools_and_reasoning_change_nothing(sft, tmp_path):
    empty = {**with_reply(reasoning_content="", thinking=None), "tools": []}
    plain, padded = (
        sft(write_lines(tmp_path / f"{i}.jsonl", [row]), ONE_UPDATE).metrics()[-1]["sft/loss"]
        for i, row in enumerate([CHATS[0], empty])
    )
    assert plain == padded


def one_turn(**members):
    return {"task": "x", "success": True, "turns": [{"observation": "o", "action": "a", **members}]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "hello"}, "expected a chat"),
        (chat("Anyone?"), "no message of the assistant"),
        (chat("la " * 5000, "no"), "rollout.max_prompt_tokens"),
        ({"messages": [{"role": "narrator", "content": "x"}]}, "role"),
        ({"messages": [{"role": "assistant", "content": "", "tool_calls": [{}]}]}, "tool_calls"),
        ({**CHATS[0], "tools": "[{"}, '"tools": not valid JSON'),
        (with_reply(reasoning_content="Hm."), "chat.thinking=true"),
        (with_reply(content="<think>Hm.</think>No."), "chat.thinking=true"),
        (with_reply(weight=0.5), '"weight" must be 0 or 1'),
        (with_reply(weight=0), "no message of the assistant"),
        (with_reply(content=[{"type": "image_url"}]), "only text"),
        ({"prompt": "a", "completion": "b", "label": False}, '"label" is false'),
        ({"instruction": "a", "output": 7}, '"output" must be a string'),
        ({"instruction": "a", "output": "b", "history": [["c"]]}, '"history"'),
        ({"task": "x", "success": True, "turns": [{"action": "x"}]}, "turn 1"),
        (one_turn(valid="false"), 'turn 1: "valid" must be true or false'),
        (one_turn(response=["a"]), 'turn 1: "response" must be a string'),
        (episode("take egg", task_id="HELD"), "held out"),
    ],
)
def test_bad_data_is_refused_by_line(sft, new_run, tmp_path, row, cause):
    if row.get("task_id") == "HELD":
        row["task_id"] = run("play", new_run().config, status=2).stderr.split()[-1]
    refused = sft(write_lines(tmp_path / "bad.jsonl", [CHATS[0], row]), status=2)
    assert "bad.jsonl, line 2" in refused.stderr and cause in refused.stderr
    assert not refused.folder.exists()


def test_data_with_nothing_to_learn_is_refused(sft, tmp_path):
    lost = write_lines(tmp_path / "lost.jsonl", [episode("take egg", success=False)])
    assert "sft.successes_only" in sft(lost, status=2).stderr
    assert "sft.data must name" in sft("", status=2).stderr


def test_an_environment_without_an_expert_says_so(new_run):
    assert "chores has no expert" in run("expert", new_run().config, status=2).stderr


@pytest.fixture(scope="module")
def alfworld(alfworld_data):
    return {"env.name": "alfworld", "env.data": alfworld_data, "env.max_turns": 30}


def test_the_experts_episodes_win_when_replayed_and_can_be_learnt(sft, new_run, alfworld, tmp_path):
    config = [new_run().config, *arguments(alfworld)]
    episodes = parse_lines(run("expert", *config).stdout)
    assert len(episodes) == 54 and len({episode["kind"] for episode in episodes}) == 6
    assert all(e["success"] and e["task_id"].startswith("train/") for e in episodes)
    actions = "".join(turn["action"] + "\n" for turn in episodes[-1]["turns"])
    replay = run("play", *config, "--json", "--task", episodes[-1]["task_id"], stdin=actions)
    assert parse_lines(replay.stdout)[-1]["success"]
    settings = {**alfworld, **ONE_UPDATE, "rollout.max_prompt_tokens": 2000}
    assert (
        sft(write_lines(tmp_path / "expert.jsonl", episodes[:2]), settings).metrics()[0]["sft/loss"]
        > 0
    )


@pytest.mark.parametrize("split", ["valid_seen", "valid_unseen"])
def test_alfworlds_evaluation_games_are_never_learnt(sft, alfworld, tmp_path, split):
    data = write_lines(tmp_path / "leak.jsonl", [episode("look", task_id=f"{split}/pick/trial")])
    assert "held out" in sft(data, {**alfworld, "env.val_split": "valid_train"}, status=2).stderr
