"""`serve`, through OpenAI's own client."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import openai
import pytest
import torch
from peers import edit_tensors, load_decoder, readable
from program import BUILD, SANITIZED, run
from published_templates import published_templates
from scripted_models import teach_replies
from text_samples import edit_json
from transformers import AutoTokenizer

HELLO = [{"role": "user", "content": "Where is the mug?"}]
PARAMETERS = {
    "type": "object",
    "properties": {"thing": {"type": "string"}, "n": {"type": "integer"}},
}
TOOLS = [{"type": "function", "function": {"name": "open", "parameters": PARAMETERS}}]
OPEN_FRIDGE = {"thing": "12", "n": 2}


class Server:
    def __init__(self, process, key):
        self.process, self.url = process, process.stdout.readline().strip()
        assert self.url.endswith("/v1"), process.stderr.read()
        self.client = openai.OpenAI(
            base_url=self.url, api_key=key or "none", max_retries=0, timeout=120
        )

    def ask(self, messages=HELLO, **options):
        options = {"model": "any", "max_tokens": 12, **options}
        return self.client.chat.completions.create(messages=messages, **options)

    def say(self, **options):
        return self.ask(**options).choices[0].message.content

    def stream(self, **options):
        options = {"model": "any", "max_tokens": 12, "messages": HELLO, **options}
        with self.client.chat.completions.stream(**options) as events:
            for _ in events:
                pass
            return events.current_completion_snapshot

    def connect(self):
        return socket.create_connection(("127.0.0.1", urlsplit(self.url).port), timeout=60)

    def refusal(self, body, path="/chat/completions", **headers):
        with pytest.raises(urllib.error.HTTPError) as refused:
            urllib.request.urlopen(urllib.request.Request(self.url + path, body, headers))
        return refused.value.code, json.load(refused.value)["error"]["message"]


@contextlib.contextmanager
def serving(target, *settings, key=""):
    command = [BUILD / "twinroll", "serve", target, "serve.port=0", "device=cpu", "cpu.threads=1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    variables = {**os.environ, "TWINROLL_API_KEY": key}
    with subprocess.Popen([*command, *settings], env=variables, **pipes) as process:
        try:
            yield Server(process, key)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0, process.stderr.read()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tiny_model):
    with serving(tiny_model("qwen3")) as started:
        yield started


def test_a_greedy_reply_and_its_logprobs_are_transformers(server, tiny_model):
    folder = tiny_model("qwen3")
    tokenizer, model = AutoTokenizer.from_pretrained(folder), load_decoder(folder)
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, enable_thinking=False)
    ids, n_prompt = list(ids["input_ids"]), len(ids["input_ids"])
    answer = server.ask(temperature=0, logprobs=True, top_logprobs=3)
    (choice,) = answer.choices
    for token in choice.logprobs.content:
        with torch.no_grad():
            best = (
                model(torch.tensor([ids])).logits[0, -1, : len(tokenizer)].log_softmax(-1).topk(3)
            )
        assert [top.logprob for top in token.top_logprobs] == pytest.approx(best.values, abs=1e-4)
        assert token.logprob == pytest.approx(best.values[0].item(), abs=1e-4)
        ids.append(best.indices[0].item())
    assert readable(choice.message.content) == readable(tokenizer.decode(ids[n_prompt:]))
    assert choice.finish_reason == "length"
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (n_prompt, 12)
    assert server.say(top_p=0) == server.say(top_p=1e-6) == choice.message.content
    assert [model.id for model in server.client.models.list()] == [str(folder)]


def test_a_seed_gives_the_same_choices_whole_or_streamed(server):
    options = {"n": 3, "seed": 2**62 + 1, "logprobs": True, "top_logprobs": 2}
    whole = server.ask(**options)
    streamed = server.stream(**options, stream_options={"include_usage": True})
    assert len({choice.message.content for choice in whole.choices}) == 3
    for one, other in zip(whole.choices, streamed.choices, strict=True):
        assert one.message.content == other.message.content
        assert (one.logprobs, one.finish_reason) == (other.logprobs, other.finish_reason)
    assert whole.usage == streamed.usage
    assert server.say(seed=2**62) != whole.choices[0].message.content
    assert server.say() != server.say()


def test_a_stop_string_cuts_the_reply(server):
    whole = server.say(seed=1)
    stop = next(whole[i : i + 2] for i in range(3, len(whole)) if whole[i : i + 2].isalpha())
    for answer in server.ask(seed=1, stop=stop), server.stream(seed=1, stop=["never", stop]):
        assert answer.choices[0].message.content == whole[: whole.index(stop)]
        assert answer.choices[0].finish_reason == "stop"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"messages": []}, "empty"),
        ({"messages": "hello"}, "list"),
        ({"messages": [{"role": "narrator", "content": "x"}]}, "role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        ({"messages": [{"role": "user", "content": "la " * 20000}]}, "maximum context length"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": "high"}, "top_p"),
        ({"n": 128, "logprobs": True, "top_logprobs": 20}, "log-probabilities"),
        ({"n": 0}, '"n"'),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"seed": 1e30}, "seed"),
        ({"stop": [1]}, "stop"),
        ({"stream": "yes"}, "stream"),
        ({"functions": [TOOLS[0]["function"]]}, '"functions" is not'),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "chat.thinking"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"tools": [{"type": "web_search"}]}, "function"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "shut"}}}, "tool_choice"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_names_its_fault(server, change, cause):
    status, message = server.refusal(json.dumps({"messages": HELLO, **change}).encode())
    assert status == 400 and cause in message


def test_other_refusals(server):
    assert server.refusal(b'{"messages": [')[0] == server.refusal(b"\xff")[0] == 400
    assert server.refusal(b" " * (2 << 20))[0] == server.refusal(iter([b" " * (2 << 20)]))[0] == 413
    assert server.refusal(b"{}", "/embeddings")[0] == 404
    assert server.refusal(None)[0] == 405
    assert server.refusal(None, "/models", Host="site.example")[0] == 403
    assert server.refusal(None, "/models", Origin="https://localhost.example")[0] == 403
    with server.connect() as connection:
        connection.sendall(b"POST /v1/responses HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n")
        assert b" 413 " in connection.recv(100)
    with pytest.raises(openai.BadRequestError, match="context") as refused:
        server.ask([{"role": "user", "content": "la " * 20000}], stream=True)
    assert refused.value.code == "context_length_exceeded"


def test_stalled_and_vanished_clients_cost_only_their_own_requests(model_copy):
    """One sequence runs at a time, and this model never ends one of its own accord."""
    folder = model_copy("qwen3")
    with edit_json(folder / "config.json") as config:
        config["max_position_embeddings"] = 1000000
    with edit_tensors(folder / "model.safetensors") as tensors:
        tensors["model.norm.weight"].zero_()
    settings = ["rollout.max_episodes=1", "serve.context=1000000", "rollout.kv_tokens=1000000"]
    with serving(folder, *settings) as server, server.connect() as stalled:
        stalled.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")
        endless = {"temperature": 0, "max_tokens": 999000}
        with server.ask(**endless, stream=True) as events:
            next(events)
        with pytest.raises(openai.APITimeoutError):
            server.ask(**endless, timeout=0.3)
        assert server.ask(timeout=60).usage.completion_tokens


def test_many_clients_get_what_each_would_alone_in_flat_memory(tiny_model):
    def count_bytes():
        return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * 4096

    def ask(seed):
        return server.say(seed=seed, messages=[{"role": "user", "content": f"{seed} mugs"}])

    with serving(tiny_model("qwen3"), "serve.context=256") as server:
        with ThreadPoolExecutor(256) as pool:
            together = list(pool.map(ask, range(512)))
            before = count_bytes()
            list(pool.map(ask, range(512, 1024)))
        assert SANITIZED or count_bytes() < before + (16 << 20)
        assert together[::64] == [ask(seed) for seed in range(0, 512, 64)]


def test_any_other_address_needs_a_key(tiny_model):
    assert "needs a key" in run("serve", tiny_model("qwen3"), "serve.host=0.0.0.0", status=2).stderr
    with serving(tiny_model("qwen3"), key="sesame") as server:
        assert server.ask().choices
        for wrong in "", "sesam", "sesamesesame":
            assert server.refusal(None, "/models", Authorization=f"Bearer {wrong}")[0] == 401
        taken = f"serve.port={urlsplit(server.url).port}"
        assert "in use" in run("serve", tiny_model("qwen3"), taken, status=2).stderr


CALL = f'{{"name": "open", "arguments": {json.dumps(OPEN_FRIDGE)}}}'
UNPARSED = '<tool_call>{"name": "look", "arguments": "up"}</tool_call>'
TAGGED = [
    "\n<function=open>\n<parameter=thing>\n12\n</parameter>\n",
    "<parameter=n>\n2\n</parameter>\n</function>\n",
]


@pytest.mark.parametrize(
    ("pieces", "content", "n_calls"),
    [
        (["Let me.\n<tool", f"_call>\n{CALL}\n", "</tool_call>"], "Let me.", 1),
        ([f"<tool_call>[{CALL}, ", f" {CALL}]</tool_call>"], None, 2),
        (["<tool_call>", *TAGGED, "</tool_call>"], None, 1),
        ([CALL.replace("arguments", "parameters")], None, 1),
        (['{"name": "Ada"}'], '{"name": "Ada"}', 0),
        ([UNPARSED], UNPARSED, 0),
        (["So \n<tool", "_call>{broken</tool_call> "], "So \n<tool_call>{broken</tool_call> ", 0),
    ],
    ids=range(7),
)
def test_tool_calls_as_models_write_them(model_copy, pieces, content, n_calls):
    with serving(teach_replies(model_copy("qwen3"), pieces)) as server:
        for answer in server.ask(tools=TOOLS), server.stream(tools=TOOLS):
            (choice,) = answer.choices
            calls = choice.message.tool_calls or []
            assert (choice.message.content or None) == content
            assert choice.finish_reason == ("tool_calls" if n_calls else "stop")
            assert [(c.function.name, json.loads(c.function.arguments)) for c in calls] == [
                ("open", OPEN_FRIDGE)
            ] * n_calls
            assert len({call.id for call in calls}) == n_calls
        assert server.say() == server.say(tools=TOOLS, tool_choice="none") == "".join(pieces)


def test_a_call_and_its_result_are_rendered_as_transformers_does(model_copy):
    folder = teach_replies(model_copy("qwen3"), [f"<tool_call>\n{CALL}", "\n</tool_call>"])
    (folder / "chat_template.jinja").write_text(published_templates()["trl/qwen3"])
    with serving(folder) as server:
        call = server.ask(tools=TOOLS).choices[0].message
        result = {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "It is open."}
        n_tokens = server.ask([*HELLO, call, result], tools=TOOLS).usage.prompt_tokens
    written = {"role": "assistant", "content": "", "tool_calls": [{"function": json.loads(CALL)}]}
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [*HELLO, written, result], tools=TOOLS, add_generation_prompt=True, enable_thinking=False
    )
    assert n_tokens == len(expected["input_ids"])


def test_a_call_can_be_forced(model_copy):
    with serving(teach_replies(model_copy("qwen3"), [' {"n": 1}}\n', "</tool_call>"])) as server:
        choice = {"type": "function", "function": {"name": "open"}}
        (call,) = server.ask(tools=TOOLS, tool_choice=choice).choices[0].message.tool_calls
        assert (call.function.name, call.function.arguments) == ("open", '{"n":1}')


def test_a_thought_is_set_apart_only_if_thinking_is_on(model_copy):
    pieces = ["<think>", "\nHm. \n</th", "ink>\n", "\nThere."]
    folder = teach_replies(model_copy("qwen3"), pieces)
    with serving(folder) as server:
        assert server.say() == "".join(pieces)
    with serving(folder, "chat.thinking=true") as server:
        for answer in server.ask(), server.stream():
            message = answer.choices[0].message
            assert (message.reasoning_content, message.content) == ("Hm.", "There.")


def test_the_responses_api_says_what_chat_does(server, model_copy):
    options = {
        "model": "any",
        "temperature": 0,
        "max_output_tokens": 12,
        "instructions": "Be brief.",
    }
    expected = server.say(
        messages=[{"role": "system", "content": "Be brief."}, *HELLO], temperature=0
    )
    response = server.client.responses.create(input=HELLO[0]["content"], **options)
    assert (response.output_text, response.status) == (expected, "incomplete")

    tools = [{"type": "function", **TOOLS[0]["function"]}]
    pieces = ["Let me.", f"<tool_call>{CALL}", "</tool_call>"]
    with serving(teach_replies(model_copy("qwen3"), pieces)) as scripted:
        with scripted.client.responses.stream(input=HELLO, tools=tools, **options) as events:
            words, call = events.get_final_response().output
        assert (words.content[0].text, json.loads(call.arguments)) == ("Let me.", OPEN_FRIDGE)


@pytest.mark.parametrize("method", ["d2skill", "empo2"])
def test_a_run_and_its_exports_are_served_with_their_memory(new_run, tmp_path, method):
    trained = new_run({"method": method, "tips.min_similarity": -1, "eval.every": 0}).train()
    run("export", trained.folder, tmp_path / "adapter")
    run("export", trained.folder, tmp_path / "merged", "--merge", "--dtype", "float32")

    def describe(*target):
        with serving(*target) as server:
            answer = server.ask(temperature=0, logprobs=True, max_tokens=1)
        return answer.usage.prompt_tokens, answer.choices[0].logprobs.content[0].logprob

    expected, bare = describe(trained.folder), describe(trained.folder, "skills.init=")
    for export in "adapter", "merged":
        assert describe(tmp_path / export) == pytest.approx(expected, abs=1e-4)
    untrained = describe(trained.settings["model"])
    assert expected[0] > bare[0] == untrained[0] and bare[1] != untrained[1]


def test_a_run_of_forked_twins_is_served_with_its_bank_on_request(new_run):
    trained = new_run({"method": "fork", "eval.every": 0}).train()
    with serving(trained.folder) as server:
        assert b"served with no bank" in os.read(server.process.stderr.fileno(), 1 << 16)
        bare = server.ask().usage.prompt_tokens
    with serving(trained.folder, "method=d2skill", "skills.min_similarity=-1") as server:
        assert server.ask().usage.prompt_tokens > bare


def test_a_mistyped_run_is_not_taken_for_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert "there is no run" in run("serve", "runs/typo", status=2).stderr
