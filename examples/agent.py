"""Runs an agent that `twinroll export` wrote, with transformers and PEFT alone.

    python examples/agent.py DIR -- twinroll play CONFIG --task ID --json

Any program can be the environment that answers each action with such a line of JSON. In your own
code, call `Agent(DIR).act(episode)`. docs/export.md lists where this differs from the engine.
"""

import argparse
import bisect
import json
import math
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer
from transformers.utils.hub import cached_file

Json = dict[str, Any]


@dataclass
class Turn:
    observation: str
    actions: list[str]  # the admissible ones; none where actions are free text
    response: str = ""
    action: str = ""


@dataclass
class Episode:
    task: str
    kind: str | None = None
    task_id: str | None = None  # this or the kind names a buffer of tips
    turns: list[Turn] = field(default_factory=list)
    instructions: str | None = None  # the task's own, if it has any

    def situation(self) -> str:
        return f"{self.task}\n\nCurrent observation: {self.turns[-1].observation}"


def fold(text: str) -> str:
    return " ".join(text.lower().split())


def trim(text: str) -> str:
    """Code that begins on a line of its own keeps that line's indentation."""
    indent = re.match(r"\s*\n([ \t\r]*)", text)
    return (indent[1] if indent and "\n" in text.strip() else "") + text.strip()


def in_line(text: str) -> str:
    return re.sub("[\n-\r]", " ", text)


def read_optional(model: str, name: str) -> Json:
    try:
        path = cached_file(model, name)
    except OSError:
        return {}
    return json.loads(Path(path).read_bytes()) if path else {}


class Embedder:
    def __init__(self, name: str) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
        self.model = AutoModel.from_pretrained(name, dtype=torch.float32)
        config, pooling = self.model.config, read_optional(name, "1_Pooling/config.json")
        stated = read_optional(name, "sentence_bert_config.json").get("max_seq_length")
        limits = stated or self.tokenizer.model_max_length, config.max_position_embeddings, 8192
        self.max_tokens = min(limits)
        self.pooled = slice(None) if pooling or config.model_type == "bert" else slice(-1, None)
        if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls":
            self.pooled = slice(1)
        if pooling.get("pooling_mode_lasttoken") or pooling.get("pooling_mode") == "lasttoken":
            self.pooled = slice(-1, None)
        self.vectors: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def embed(self, text: str) -> torch.Tensor:
        if text not in self.vectors:
            ids = self.tokenizer.encode(text, truncation=True, max_length=self.max_tokens)
            _, mark, observation = text.rpartition("\n\nCurrent observation: ")
            plain = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
            room = self.max_tokens - self.tokenizer.num_special_tokens_to_add()
            if mark and len(plain) > room:  # the end of the task gives way to the observation
                kept = self.tokenizer.encode(
                    mark + observation, add_special_tokens=False, verbose=False
                )[:room]
                end = next(i for i in range(len(ids)) if ids[i : i + room] == plain[:room]) + room
                ids[end - len(kept) : end] = kept
            hidden = self.model(torch.tensor([ids])).last_hidden_state[0]
            self.vectors[text] = hidden[self.pooled].mean(0).double()
        return self.vectors[text]

    def cosine(self, a: str, b: str) -> float:
        return 1.0 if a == b else torch.cosine_similarity(self.embed(a), self.embed(b), 0).item()


class Skills:
    """D2Skill's bank."""

    def __init__(self, path: Path, settings: Json) -> None:
        self.bank, self.settings = json.loads(path.read_bytes()), settings
        self.cosine = Embedder(settings["embedder"]).cosine

    def retrieve(self, pool: str, query: str, kind: str | None = None) -> list[Json]:
        """The nearest skills above the threshold, ranked by similarity and utility."""
        settings, skills = self.settings, self.bank[pool]
        uses_utility = settings["utility"] == "on"
        alpha = settings["similarity_weight"] if uses_utility else 1
        n_retrievals = sum(skill["retrieval_count"] for skill in skills)
        # Skills imported from SkillRL have a topic in place of a key. A task gets the nearest one.
        topics = [skill["retrieval_topic"] for skill in skills if "retrieval_topic" in skill]
        if topics and pool == "task_skills":
            texts = [query, kind] if kind else [query]
            topics = [max(topics, key=lambda topic: sum(self.cosine(t, topic) for t in texts))]

        matches = []
        for age, skill in enumerate(skills):
            topic = skill.get("retrieval_topic")
            cosine = self.cosine(query, topic or skill["retrieval_obs"])
            if topic in topics if topic else cosine >= settings["min_similarity"]:
                bonus = math.sqrt(math.log(1 + n_retrievals) / (1 + skill["retrieval_count"]))
                worth = skill["utility"] + settings["ucb"] * bonus if uses_utility else 0
                matches.append((-cosine, -worth, age))
        nearest = sorted(matches)[: settings["candidates"]]
        ranked = sorted(nearest, key=lambda m: (alpha * (m[0] - 1) / 2 + (1 - alpha) * m[1], m[1:]))
        return [skills[age] for _, _, age in ranked[: settings["top_k"]]]

    def recall(self, episode: Episode) -> list[str]:
        lines = []
        for label, skills in [
            ("Task hints:", self.retrieve("task_skills", episode.task, episode.kind)),
            ("Step hints:", self.retrieve("step_skills", episode.situation())),
        ]:
            hints = dict.fromkeys(in_line(f"- {s['title']}: {s['principle']}") for s in skills)
            lines += [label, *hints] if hints else []
        return ["Hints (may not apply)", *lines] if lines else []


class Tips:
    """EMPO²'s tips."""

    def __init__(self, path: Path, settings: Json) -> None:
        buffers = json.loads(path.read_bytes())["tip_buffers"]
        self.buffers = {buffer["name"]: buffer["tips"] for buffer in buffers}
        self.settings, self.cosine = settings, Embedder(settings["embedder"]).cosine

    def recall(self, episode: Episode) -> list[str]:
        """Of the tips that are near enough, those with the highest scores."""
        name = (self.settings["buffer"] == "kind" and episode.kind) or episode.task_id
        matches = [
            (tip["score"], cosine, age, tip["text"])
            for age, tip in enumerate(self.buffers.get(name, []))
            if (cosine := self.cosine(episode.situation(), tip["key"]))
            > self.settings["min_similarity"]
        ]
        best = sorted(matches, reverse=True)[: self.settings["top_k"]]
        lines = [f"- Score {score:.4g}: {in_line(text)}" for score, _, _, text in best]
        return ["Tips from earlier tries:", *lines] if lines else []


class Agent:
    def __init__(self, folder: Path, use_memory: bool = True, device: str = "cpu") -> None:
        config = json.loads((folder / "agent.json").read_bytes())
        if config["format_version"] != 1:
            raise ValueError(f"{folder}/agent.json has a later format than this example")
        self.chat, self.env, self.rollout = config["chat"], config["env"], config["rollout"]
        if None in self.env.values():
            raise ValueError(f'fill in the nulls under "env" in {folder}/agent.json')
        self.temperature: float = config["eval"]["temperature"]
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        opening = str(self.tokenizer.decode(self.encode_chat(["", ""])))
        self.opens_thought: bool = opening.rstrip().endswith("<think>")
        # In an adapter's folder, transformers finds the base model and has PEFT add the adapter.
        dtype = torch.float32 if device == "cpu" else "auto"
        self.model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        self.model.to(device)
        self.memory: Skills | Tips | None = None
        if use_memory and "skills" in config:
            self.memory = Skills(folder / "skills.json", config["skills"])
        if use_memory and "tips" in config:
            self.memory = Tips(folder / "tips.json", config["tips"])

    def encode(self, text: str) -> list[int]:
        return list(
            self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        )

    def encode_chat(self, contents: list[str]) -> list[int]:
        """A special token inside a message stays text: a NUL hides it until the chat is split."""
        tokens = self.tokenizer.added_tokens_decoder
        special = {token.content: i for i, token in tokens.items() if token.special}
        pattern = re.compile(f"({'|'.join(map(re.escape, special))})")

        def hide(role: str, content: str) -> str:
            """But for pairs of tags that the model wrote."""
            tags = re.findall("<([^<>]+)>", content) if role == "assistant" else []
            pairs = [(f"<{tag}>", f"</{tag}>") for tag in tags if f"</{tag}>" in content]
            kept = {tag for pair in pairs if set(pair) <= set(special) for tag in pair}
            kept = kept - {"<s>", "</s>"} | ({"</think>"} if tags else set())
            return pattern.sub(lambda m: m[0] if m[0] in kept else "\0".join(m[0]), content)

        roles = ["system"] + ["user", "assistant"] * len(contents)
        messages = [
            {"role": role, "content": hide(role, content)}
            for role, content in zip(roles, contents, strict=False)
        ]
        chat = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **self.chat["template_arguments"]
        )
        ids: list[int] = []
        for piece in pattern.split(chat):
            ids += [special[piece]] if piece in special else self.encode(piece.replace("\0", ""))
        return ids

    def observe(self, label: str, episode: Episode, turn: Turn) -> list[str]:
        """A first observation that is the task itself is not repeated."""
        is_task = turn is episode.turns[0] and turn.observation.strip() == episode.task.strip()
        return [] if is_task and self.rollout.get("task_once") else [label + turn.observation]

    def describe(self, episode: Episode, turn: Turn) -> list[str]:
        shown = self.rollout["show_actions"] and turn.actions
        listed = [f"Actions: {'; '.join(shown)}"] if shown else []
        return [*self.observe("Now: ", episode, turn), *listed]

    def prompt(self, episode: Episode) -> list[int]:
        """For the episode's last turn, without the oldest history if all does not fit."""
        system = self.env["system"]
        if episode.instructions is not None and "how_to_answer" in self.env:
            system = " ".join(filter(None, [episode.instructions, self.env["how_to_answer"]]))
        memory = self.memory.recall(episode) if self.memory else []
        *past, now = episode.turns
        task, start = episode.task.strip(), episode.turns[0].observation.strip()
        is_quoted = self.rollout.get("task_once") and len(task.encode()) >= 10 and task in start
        is_quoted = is_quoted and task != start
        has_window = self.rollout["history"] == "window"
        n_all = min(len(past), self.rollout["window"]) if has_window else len(past)

        def render(first: int) -> list[int]:
            messages, lines = [], list(memory)
            for turn in past[first:]:
                if has_window:
                    lines += [*self.observe("Earlier: ", episode, turn), f"You did: {turn.action}"]
                else:
                    messages += [self.describe(episode, turn), [turn.response]]
            messages.append([*lines, *self.describe(episode, now)])
            if first > 0 or not is_quoted:
                messages[0].insert(0, f"Task: {episode.task}")
            return self.encode_chat([system, *map("\n".join, messages)])

        limit = self.rollout["max_prompt_tokens"]
        n_fitting = bisect.bisect(
            range(1, n_all + 1), limit, key=lambda n_turns: len(render(len(past) - n_turns))
        )
        block = 1  # a chat loses its turns in blocks, so that its prompts share prefixes
        if self.rollout.get("drops_blocks") and not has_window and n_fitting < n_all:
            while 3 * block <= n_fitting:
                block *= 2
        ids = render(math.ceil((len(past) - n_fitting) / block) * block)
        if len(ids) > limit:
            raise ValueError("the prompt is above rollout.max_prompt_tokens even with no history")
        return ids

    def choose(self, logits: torch.Tensor, allowed: list[int]) -> int:
        logits = logits[allowed] if allowed else logits[: len(self.tokenizer)]
        if self.temperature > 0:
            index = int(torch.multinomial((logits.float() / self.temperature).softmax(0), 1))
        else:
            index = int(logits.argmax())
        return allowed[index] if allowed else index

    def skip_thoughts(self, text: str, in_thought: bool) -> str:
        """What follows the thoughts; nothing while one is open. Tags in an action are text."""
        openings = [opening for opening, _ in self.env["action_tags"]]
        start = 0
        for tag in re.finditer("|".join(map(re.escape, ["<think>", "</think>", *openings])), text):
            if tag[0] not in openings:
                in_thought, start = tag[0] == "<think>", tag.end()
            elif not in_thought:
                break
        return "" if in_thought else text[start:]

    def find_tagged(self, text: str) -> re.Match[str] | None:
        pairs = [map(re.escape, tags) for tags in self.env["action_tags"]]
        return re.search("|".join(f"{a}(.*?){b}" for a, b in pairs), text, re.S) if pairs else None

    def spell_tagged(self, text: str, options: list[str]) -> list[list[int]]:
        """The ways to go on, once the text has all but the last character of the opening tag."""
        opening, closing = self.env["action_tags"][0]
        start = text.rfind(opening[:-1] or opening)
        wholes = [opening + option + closing for option in options] if start >= 0 else []
        rests = [w[len(text) - start :] for w in wholes if w.startswith(text[start:])]
        token = self.tokenizer.get_added_vocab().get(closing) if rests else None
        if token is None:
            return [self.encode(rest) for rest in rests]
        return [[*self.encode(rest.removesuffix(closing)), token] for rest in rests]

    @torch.no_grad()
    def respond(self, prompt: list[int], actions: list[str]) -> str:
        """Samples a response. While there are `spellings`, it must follow one of them."""
        options = actions if self.rollout["constrain"] and not self.env["keeps_tags"] else []
        has_tags = bool(self.env["action_tags"])
        spellings = [
            [*self.encode(o), self.chat["end_of_turn_id"]] for o in options if not has_tags
        ]
        response, text, fed, cache = [], "", prompt, None
        in_thought = self.opens_thought and not spellings
        for _ in range(self.rollout["max_response_tokens"]):
            ids = torch.tensor([fed], device=self.model.device)
            # The cache goes by position, since versions of transformers differ in its name.
            logits, cache = self.model(ids, None, None, cache, use_cache=True, logits_to_keep=1)[:2]
            token = self.choose(logits[0, -1], sorted({s[0] for s in spellings}))
            if token in self.chat["stop_ids"]:
                break
            response.append(token)
            text = self.tokenizer.decode(response, clean_up_tokenization_spaces=False)
            answer = self.skip_thoughts(text, in_thought)
            if self.find_tagged(answer) or any(stop in answer for stop in self.env["stops"]):
                break
            if spellings:
                spellings = [s[1:] for s in spellings if s[0] == token and s[1:]]
            elif options:
                spellings = self.spell_tagged(answer, options)
            fed = [token]
        return text

    def tidy(self, action: str) -> str:
        return fold(action) if self.rollout["fold_actions"] else trim(action)

    def extract(self, response: str, actions: Sequence[str] = ()) -> str:
        is_forced = self.rollout["constrain"] and actions and not self.env["action_tags"]
        if not is_forced:
            response = self.skip_thoughts(response, self.opens_thought)
        if self.env["action_tags"]:
            tagged = self.find_tagged(response)
            if not tagged or self.env["keeps_tags"]:
                return tagged[0] if tagged else ""
            response = tagged[1]
        return self.tidy(response)

    def act(self, episode: Episode) -> str:
        """Completes the last turn, and returns its action as the environment spells it."""
        turn = episode.turns[-1]
        turn.response = self.respond(self.prompt(episode), turn.actions)
        turn.action = self.extract(turn.response, turn.actions)
        if turn.action in turn.actions:
            return turn.action
        return next((a for a in turn.actions if self.tidy(a) == turn.action), turn.action)


def play(agent: Agent, command: list[str], task_id: str | None = None) -> bool | None:
    """Whether the agent won, or None if the environment does not say."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as game:
        assert game.stdin and game.stdout
        episode = None
        for reply in map(json.loads, game.stdout):
            if not episode:
                episode = Episode(reply["task"], reply.get("kind"), task_id)
                episode.instructions = reply.get("instructions")
                print(f"Task: {episode.task!r}")
            if reply["done"] or len(episode.turns) == agent.env["max_turns"]:
                return None if reply["success"] is None else bool(reply["success"])
            episode.turns.append(Turn(reply["observation"], reply["actions"]))
            action = agent.act(episode)
            print(f"{reply['observation']!r} -> {action!r}")
            line = action if action.isprintable() else "\x1e" + json.dumps(action)
            print(line, file=game.stdin, flush=True)
    raise SystemExit("the environment stopped before the episode was over")


def main() -> None:
    parser = argparse.ArgumentParser(description="Plays one episode with an exported agent.")
    parser.add_argument("folder", type=Path, help="what `twinroll export` wrote")
    parser.add_argument("command", nargs="+", help="the environment, after --")
    parser.add_argument("--no-memory", action="store_true", help="leave out the skills or tips")
    parser.add_argument("--task-id", help="names the buffer, where tips are kept for each task")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    agent = Agent(args.folder, not args.no_memory, args.device)
    won = play(agent, args.command, args.task_id)
    print("Over." if won is None else "Won." if won else "Lost.")


if __name__ == "__main__":
    main()
