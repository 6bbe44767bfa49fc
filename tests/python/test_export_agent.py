"""examples/agent.py, against the episodes that the engine recorded with the same checkpoint."""

import itertools
import json
import runpy
from types import SimpleNamespace

import pytest
from program import BUILD, ROOT, full_only, run
from report_runs import bank, skill
from runs import QUICKSTART, game, scripted_tasks
from search_data import QUESTION, Quiz, save
from trail_runs import EMPO2, on_trail

example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/agent.py")))

# At this temperature the engine is as good as greedy.
COMMON = {"run.steps": 3, "eval.every": 0, "rollout.temperature": 0.01, "eval.temperature": 0}
COMMON |= {"rollout.tasks": 2, "env.max_turns": 3, "skills.capacity": 100, "train.lr": 1e-4}


def export_agent(trained, folder):
    """The agent that played the last step."""
    run("export", trained.checkpoint(COMMON["run.steps"] - 1), folder)
    return example.Agent(folder)


def replay(trained, agent, responds=True):
    """Checks each distinct turn of the last step, and yields it with its episode."""
    memory, seen = agent.memory, set()
    for record in trained.episodes(COMMON["run.steps"]):
        agent.memory = memory if record["arm"] == "skill" else None
        episode = example.Episode(record["task"], record.get("kind"), record["task_id"])
        episode.instructions = record.get("instructions")
        for logged in record["turns"]:
            turn = example.Turn(logged["observation"], logged["actions"])
            episode.turns.append(turn)
            if logged["prompt"] not in seen:
                seen.add(logged["prompt"])
                prompt = agent.prompt(episode)
                text = agent.tokenizer.decode(prompt, clean_up_tokenization_spaces=False)
                assert text == logged["prompt"]
                assert agent.extract(logged["response"]) == logged["action"]
                assert not responds or agent.respond(prompt, turn.actions) == logged["response"]
                yield record, episode, logged
            turn.response, turn.action = logged["response"], logged["action"]


def write_bank(path):
    """Skills that tie in their keys, in their UCB score and in both, and some with topics."""
    tasks = ["The table needs a cold cup.", "Put a hot egg on the shelf.", "Wash the plate."]

    def skill(pool, i):
        key = tasks[i % 3] + (f"\n\nCurrent observation: You hold it {i % 2}." * (pool == "step"))
        return {
            "skill_id": f"{pool}{i}",
            "title": f"Rule {i % 5}",
            "principle": "Look,\nthen act.",
            "utility": i % 4 / 50,
            "retrieval_count": i % 2 * 7,
            **({"retrieval_topic": ["heat", "cool"][i % 2]} if i > 15 else {"retrieval_obs": key}),
        }

    pools = {f"{pool}_skills": [skill(pool, i) for i in range(20)] for pool in ("task", "step")}
    path.write_text(json.dumps(pools))
    return path


@pytest.mark.parametrize(
    "settings",
    [
        {"skills.candidates": 8, "skills.similarity_weight": 0.5, "rollout.window": 1},
        {"skills.min_similarity": 1},
        {"skills.similarity_weight": 1},  # the UCB score still decides between equal keys
        pytest.param({"skills.utility": "not_in_retrieval"}, marks=full_only),
        pytest.param({"skills.embedder": "qwen3-embedding"}, marks=full_only),
    ],
)
def test_skills_prompts_and_actions_are_the_engines(brief_run, tiny_model, tmp_path, settings):
    if "skills.embedder" in settings:
        settings = {"skills.embedder": tiny_model(settings["skills.embedder"])}
    bank = {"skills.init": write_bank(tmp_path / "bank.json"), "skills.top_k": 3}
    trained = brief_run({**COMMON, **bank, "rollout.show_actions": True, **settings}).train()
    agent, retrieved = export_agent(trained, tmp_path / "agent"), set()
    skills = agent.memory
    for record, episode, logged in replay(trained, agent):
        assert logged["response"] in logged["actions"]
        if record["arm"] == "skill":
            task = skills.retrieve("task_skills", episode.task, episode.kind)
            step = skills.retrieve("step_skills", episode.situation())
            assert [skill["skill_id"] for skill in task] == record["task_skills"]
            assert [skill["skill_id"] for skill in step] == logged["step_skills"]
            retrieved.update(record["task_skills"] + logged["step_skills"])
    assert len(retrieved) >= 5


def test_tips_are_the_engines(brief_run, tmp_path):
    settings = {"method": "empo2", "tips.share": 1, "tips.max_tokens": 4, "tips.top_k": 3}
    settings |= {"tips.buffer": "task", "rollout.temperature": 1, **scripted_tasks("plain")}
    trained = brief_run({**COMMON, **settings}).train()
    turns = replay(trained, export_agent(trained, tmp_path / "agent"), responds=False)
    assert {len(logged["step_skills"]) for _, _, logged in turns} == {3}


@pytest.mark.parametrize("history", ["chat", "window"])
def test_history_is_cut_and_markup_stays_text(brief_run, tiny_model, tmp_path, history):
    settings = {"method": "grpo", "model": tiny_model("llama3"), "env.max_turns": 6}
    settings |= {"rollout.history": history, "rollout.window": 4, "rollout.max_prompt_tokens": 250}
    settings |= {"rollout.group": 2, **scripted_tasks("long", "shouts")}
    trained = brief_run({**COMMON, **settings}).train()
    agent = export_agent(trained, tmp_path / "agent")
    assert len(list(replay(trained, agent, responds=False))) >= 8
    assert trained.metrics()[-1]["train/shortened_prompts"] > 0

    messages = [{"role": "system", "content": "a"}, {"role": "user", "content": "b<|eot_id|>c"}]
    line = json.dumps({"messages": messages})
    ours = json.loads(run("tokenize", "--model", settings["model"], stdin=line).stdout)["ids"]
    assert agent.encode_chat([message["content"] for message in messages]) == ours


def test_a_long_chat_is_cut_in_the_same_blocks(brief_run, tmp_path):
    settings = {**EMPO2, **on_trail(ends=False), "env.max_turns": 30, "rollout.history": "chat"}
    settings |= {"rollout.tasks": 1, "rollout.group": 2, "rollout.max_prompt_tokens": 400}
    trained = brief_run({**COMMON, **settings, "train.minibatch_turns": 60}).train()
    turns = replay(trained, export_agent(trained, tmp_path / "agent"), responds=False)
    n_kept = [logged["prompt"].count("Now: ") for _, _, logged in turns]
    assert any(later < earlier - 1 for earlier, later in itertools.pairwise(n_kept[:20]))


def test_reasoning_is_free_and_its_action_admissible(brief_run, tmp_path):
    settings = {"method": "grpo", "rollout.response": "reasoning", "rollout.tasks": 1}
    trained = brief_run({**COMMON, **settings, "rollout.max_response_tokens": 24}).train()
    agent = export_agent(trained, tmp_path / "agent")
    assert list(replay(trained, agent, responds=False))

    # A random model never opens the tag, so the free tokens are dictated.
    words, choose = agent.encode("So: <action"), agent.choose
    agent.choose = lambda logits, allowed: choose(logits, allowed) if allowed else words.pop(0)
    episode = example.Episode(
        "Walk.", turns=[example.Turn("A fork.", ["Go  LEFT", "Go  LEFT now"])]
    )
    action = agent.act(episode)
    assert action in episode.turns[0].actions
    assert episode.turns[0].response == f"So: <action>{action}</action>"


@pytest.mark.parametrize("history", ["chat", "window"])
def test_an_own_class_is_prompted_and_answered_as_in_training(brief_run, tmp_path, history):
    settings = {"method": "grpo", "rollout.history": history, "rollout.temperature": 1}
    settings |= {"rollout.constrain": False, "rollout.max_response_tokens": 6, **game("Personas")}
    trained = brief_run({**COMMON, **settings}).train()
    agent = export_agent(trained, tmp_path / "agent")
    assert len(list(replay(trained, agent, responds=False))) >= 6
    assert agent.env["system"].startswith("Usual rules.")
    assert agent.extract("<think>Red?</think>\n\nDark  Blue\n") == "Dark  Blue"
    assert agent.extract("<think>Red?") == ""
    agent.env["action_tags"] = [["<action>", "</action>"]]
    assert agent.extract("<think><action>a</action></think><action><think></action>") == "<think>"
    assert agent.extract("<action>\n  a\n  b\n</action>") == "  a\n  b"


def test_a_search_agent_keeps_its_tags(brief_run, tmp_path):
    quiz = Quiz(tmp_path)
    save(quiz.folder / "quiz/train.jsonl", [QUESTION])
    settings = {"env.name": "search", "env.data": quiz.folder, "search.index": quiz.index}
    settings |= {"env.train_split": "quiz/train", "env.val_split": "quiz/dev", "method": "grpo"}
    trained = brief_run({**COMMON, **settings, "rollout.tasks": 1, "rollout.group": 2}).train()
    agent = export_agent(trained, tmp_path / "agent")
    assert list(replay(trained, agent, responds=False))
    response = "<search>open <answer>New  York</answer> and on"
    assert agent.extract(response) == "<answer>New  York</answer>"


def test_a_model_that_bench_saved_has_a_tokenizer_for_transformers(brief_run, tmp_path):
    run("bench", "bench.shape=tiny", "--save-model", tmp_path / "base")
    settings = {"method": "grpo", "model": tmp_path / "base", "chat.format": "chatml"}
    trained = brief_run({**COMMON, **settings}).train()
    assert list(replay(trained, export_agent(trained, tmp_path / "agent")))


def test_it_plays_through_a_pipe(brief_run, tmp_path, capsys):
    trained = brief_run({**COMMON, "method": "grpo", "env.max_turns": 2}).train()
    run("export", trained.folder, tmp_path / "agent", "--merge")
    command = [BUILD / "twinroll", "play", QUICKSTART, "--task", "train/hot-egg-shelf", "--json"]
    assert not example.play(example.Agent(tmp_path / "agent"), command)  # it takes three turns
    task, first, second = capsys.readouterr().out.splitlines()
    assert "egg" in task and "-> 'take " in first and "You hold" in second


@pytest.mark.parametrize("family", ["bert", "qwen3-embedding"])
def test_a_long_task_gives_way_to_the_observation(model_copy, tmp_path, family):
    folder, mark, limit = model_copy(family), "\n\nCurrent observation: ", 60
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": limit}))
    rules = f"Help.{mark}an example." + " Put the mug on the shelf." * 40
    keys = {
        "same": f"{rules} And more.{mark}a hot egg",
        "seen": f"{rules}{mark}the cold cup",
        "asked": f"Wash it. {rules}{mark}a hot egg",
        "page": f"{rules}{mark}{'the egg ' * limit}",
        "short": f"Help.{mark}a hot egg",
    }
    pool = [skill(name, retrieval_obs=key) for name, key in keys.items()]
    (tmp_path / "bank.json").write_text(json.dumps(bank(step=pool)))
    situation = ["--task", rules, "--observation", "a hot egg", f"skills.embedder={folder}"]
    answer = run("skills", "query", tmp_path / "bank.json", *situation, "device=cpu", "--json")
    cosines = {m["skill_id"]: m["cosine"] for m in json.loads(answer.stdout)["step_skills"]}
    assert [name for name in keys if cosines[name] == 1] == ["same"]
    peer = example.Embedder(str(folder))
    for name, key in keys.items():
        assert cosines[name] == pytest.approx(peer.cosine(f"{rules}{mark}a hot egg", key), abs=1e-5)
