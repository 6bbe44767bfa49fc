"""The api reflector, against a faulty server and against llama.cpp's."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
import urllib.request
import zlib

import pytest
from chat_server import ChatServer, Reply, completion
from program import BUILD, ROOT, cached_model, full_only, run
from runs import arguments, scripted_tasks, wait_until

KEY = "sk-test-Zq81/mW4xT7bKd02LpRv93NcYh65"
CAPITALS = "TEST_7QX2M9ZK4B8RW1PD"
SETTINGS = {
    **scripted_tasks("plain"),
    "skills.reflector": "api",
    "skills.reflect_below": 2,
    "skills.reflect_groups": 100,
    "skills.prune_every": 0,
    "api.model": "coach",
    "api.retries": 0,
    "env.max_turns": 1,  # too few to win in, so every group is reflected on
    "rollout.group": 2,
    "run.steps": 1,
    "eval.every": 0,
}


def skill(title, **more):
    return {"title": title, "principle": "Go right.", "when_to_apply": "In a room.", **more}


def lesson(title, **more):
    return json.dumps(
        {"wrong_turn": 1, "step_skill": skill(title), "task_skill": skill(title), **more}
    )


def numbered(request):
    return completion(lesson(f"lesson {request.number}"))


def titles(trained, step=1, pool="task_skills"):
    return [entry["title"] for entry in trained.bank(step)[pool]]


def assert_keeps_secret(trained, secret=KEY):
    written = [data for data in trained.files().values() if isinstance(data, bytes)]
    everything = b"\n".join([*written, trained.stderr.encode()])
    for start in range(len(secret) - 11):
        assert secret[start : start + 12].encode() not in everything


@pytest.fixture
def server():
    server = ChatServer()
    server.answer = numbered
    yield server
    server.close()


@pytest.fixture
def api_run(brief_run, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda more=None: brief_run({**SETTINGS, "api.url": server.url, **(more or {})})


@pytest.fixture
def in_turn(api_run, server):
    """Trains a step whose groups get these replies, in order."""

    def train(replies, more=None):
        server.answer = lambda request: replies[request.number]
        settings = {"rollout.tasks": len(replies), "api.concurrency": 1, **(more or {})}
        return api_run(settings).train()

    return train


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions", "/chat/completions/"])
def test_a_reply_becomes_two_skills(api_run, server, ending):
    trained = api_run({"api.url": server.url + ending}).train()
    (request,) = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.headers["Content-Type"] == "application/json"
    assert set(request.body) == {"model", "messages"}
    assert request.body["model"] == "coach"
    turn = trained.episodes()[1]["turns"][0]
    record = f"Task: walk plain\nFailure (out of turns):\n1. {turn['observation']} -> "
    assert f"{record}{turn['action']} (reward {turn['reward']})\n" in request.prompt

    (of_task,), (of_step,) = (trained.bank(1)[f"{pool}_skills"] for pool in ("task", "step"))
    assert skill("lesson 0").items() <= of_task.items()
    assert of_task["retrieval_obs"] == "walk plain"
    assert of_step["retrieval_obs"] == f"walk plain\n\nCurrent observation: {turn['observation']}"
    spent = {"requests": 1, "failures": 0, "prompt_tokens": 100, "completion_tokens": 7}
    assert {f"api/{name}": n for name, n in spent.items()}.items() <= trained.metrics()[0].items()
    assert_keeps_secret(trained)


def test_options_reach_the_request(api_run, server):
    api_run({"api.max_tokens": 50, "api.schema": True, "api.key_env": ""}).train()
    (request,) = server.requests
    assert "Authorization" not in request.headers
    assert set(request.body) == {"model", "messages", "max_completion_tokens", "response_format"}
    assert request.body["max_completion_tokens"] == 50
    schema = request.body["response_format"]["json_schema"]["schema"]
    assert schema["required"] == list(json.loads(lesson("")))
    assert schema["properties"]["task_skill"]["required"] == list(skill(""))


def test_a_lesson_is_found_in_its_wrapping(in_turn):
    contents = {
        "prose": 'Sure {really}! With {"a": 1} and {"b in mind:\n%s\nDoes that help? }',
        "fence": "```json\n%s\n```",
        "think": f"<think>Perhaps {lesson('draft')}</think>\n%s",
        "opened": f"Perhaps {lesson('draft')}</think>%s",
        "second": f"{lesson('draft')} No, rather: %s",
        "nested": '{"answer": %s}',
        "braces } {": "%s",
    }
    replies = [completion(content % lesson(title)) for title, content in contents.items()]
    replies += [
        completion([{"type": "thinking"}, {"type": "text", "text": lesson("parts")}]),
        completion(lesson("at the limit") + " And so", "length"),
        Reply(b"\xef\xbb\xbf" + completion(lesson("bytes X")).encode().replace(b"X", b"\xff")),
    ]
    trained = in_turn(replies)
    assert titles(trained) == [*contents, "parts", "at the limit", "bytes \ufffd"]
    assert trained.metrics()[0]["api/failures"] == 0
    assert "reflection failed" not in trained.stderr


def test_a_step_skill_with_no_usable_turn_is_keyed_by_the_task(in_turn):
    turns = [1, "1", 0, 2, -1, 0.5, 1e30, None, "first", [1]]
    trained = in_turn([completion(lesson(str(n), wrong_turn=t)) for n, t in enumerate(turns)])
    by_task = [entry["retrieval_obs"] == "walk plain" for entry in trained.bank(1)["step_skills"]]
    assert by_task == [False] * 2 + [True] * 8


def test_texts_are_short_lines_and_either_skill_may_be_left_out(in_turn):
    long = skill("é" * 5000, principle="go on " * 5000, when_to_apply=" a\r\n\tb\x1b ")
    trained = in_turn(
        [
            completion(lesson("", task_skill=long, step_skill=None)),
            completion(lesson("", task_skill=None, step_skill=None)),
        ]
    )
    (entry,) = trained.bank(1)["task_skills"]
    assert entry["title"] == "é" * 80
    assert entry["principle"] == "go on " * 83 + "go"
    assert entry["when_to_apply"] == "a b"
    assert titles(trained, pool="step_skills") == []
    assert trained.metrics()[0]["api/failures"] == 0


def test_a_bad_reply_costs_only_its_own_lesson(in_turn):
    no_completion = "status 200, but not a chat completion: "
    faults = {
        no_completion + "(no text)": [Reply("")],
        no_completion + "null": [Reply("null")],
        no_completion + "<html>": [Reply("<html>")],
        no_completion + "busy": [Reply({"choices": [], "error": {"message": "busy"}})],
        no_completion + '{"choices": [{"mes': [Reply('{"choices": [{"mes')],
        "the reply has no text": [
            *(completion(content) for content in ("", None, 7, {"a": 1})),
            Reply({"choices": [None]}),
        ],
        "the reply was cut off": [
            completion(lesson("cut")[:-20], "length"),
            completion(f"<think>{lesson('draft')}", "length"),
        ],
        "the reply holds no JSON object": [
            completion(content) for content in ("I cannot help.", "[1]", "{}", '{"a":' * 100_000)
        ],
        "the reply's step_skill is not": [
            completion(lesson("half", step_skill=bad))
            for bad in ("text", 3, [skill("listed")], skill(5), skill(" \n"), {"title": "alone"})
        ],
        "the reply is above the limit": [completion(lesson("x" * 3_000_000))],
        "transfer closed|end of response": [Reply("{", headers={"Content-Length": 99})],
        "status 500: down": [Reply({"error": "down"}, 500)],
        "status 400: too long": [Reply({"message": "too long"}, 400)],
        "status 429: slow down": [Reply({"error": {"message": "slow down"}}, 429)],
    }
    bad = [reply for replies in faults.values() for reply in replies]
    trained = in_turn([*bad, completion(lesson("good"), usage={"prompt_tokens": -1e99})])
    assert titles(trained) == titles(trained, pool="step_skills") == ["good"]
    warned = re.findall(r"reflection failed on (\d+) of \d+ groups: (.*)", trained.stderr)
    for (count, cause), (expected, replies) in zip(warned, faults.items(), strict=True):
        assert cause.startswith(tuple(expected.split("|")))
        assert int(count) == len(replies)
    metrics = trained.metrics()[0]
    assert metrics["api/failures"] == len(bad)
    assert metrics["api/prompt_tokens"] == 100 * 16  # of the completions that arrived whole


def test_a_server_that_only_times_out_is_warned_of(api_run, server):
    server.answer = lambda _: None
    trained = api_run({"api.timeout_s": 0.5, "api.retries": 1}).train()
    assert "reflection failed on 1 of 1 groups: the request timed out" in trained.stderr
    assert "the api reflector yielded no skill" in trained.stderr
    metrics = trained.metrics()[0]
    assert (metrics["api/requests"], metrics["api/failures"]) == (2, 1)


def gemini_limit(delay):
    detail = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
    return Reply([{"error": {"code": 429, "message": "Quota exceeded", "details": [detail]}}], 429)


@pytest.mark.parametrize(
    "limit",
    [
        Reply("", 429, {"Retry-After": 1}),
        Reply("", 503, {"retry-after": 0.9}),
        Reply("", 503, {"Retry-After-Ms": 900, "Retry-After": 9999}),
        gemini_limit("0.9s"),
        Reply("", 429),
    ],
)
def test_it_waits_as_long_as_it_is_told_to(api_run, server, limit):
    opens_at = []

    def answer(request):
        opens_at.append(time.monotonic() + 0.8)
        return limit if time.monotonic() < opens_at[0] else numbered(request)

    server.answer = answer
    trained = api_run({"api.retries": 1}).train()
    assert titles(trained) == ["lesson 1"]
    assert trained.metrics()[0]["api/requests"] == 2


@pytest.mark.scheduler
def test_a_limit_that_lets_others_through_uses_up_no_retries(api_run, server):
    """Each round of tries has one winner, so the last needs four, with two retries allowed."""
    rounds = {0: 4, 4: 3, 7: 2, 9: 1}

    def answer(request):
        first = max(number for number in rounds if number <= request.number)
        wait_until(lambda: len(server.requests) >= first + rounds[first])
        if request.number == first:
            return numbered(request)
        return Reply("", 429, {"retry-after-ms": 500})

    server.answer = answer
    assert len(titles(api_run({"rollout.tasks": 4, "api.retries": 2}).train())) == 4


def test_it_does_not_try_again_where_that_cannot_help(in_turn):
    replies = [
        gemini_limit("40000s"),
        Reply({"error": {"message": "No credit", "code": "insufficient_quota"}}, 429),
        Reply({"error": {"message": "Request too large for m on tokens per min (TPM)"}}, 429),
    ]
    metrics = in_turn(replies, {"api.retries": 3}).metrics()[0]
    assert [metrics[f"api/{n}"] for n in ("requests", "failures", "unserved")] == [3, 3, 2]


def test_a_rejected_transcript_costs_only_its_own_lesson(api_run, server):
    """Each is a step's only request, and they come before the server has served any."""
    messages = [
        "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "request (5000 tokens) exceeds the available context size (4096 tokens)",
        "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
        "prompt is too long: 5000 tokens > 4096 maximum",
    ]
    replies = [Reply({"error": {"message": message}}, 400) for message in messages]
    replies += [
        Reply({"error": {"message": "No.", "code": code}}, 400)
        for code in ("context_length_exceeded", "content_filter")
    ]
    replies += [Reply("<h1>Too large</h1>", 413), completion(lesson("short"))]
    server.answer = lambda request: replies[request.number]
    trained = api_run({"run.steps": len(replies)}).train()
    assert titles(trained, len(replies)) == ["short"]
    assert all(f"1 of 1 groups: status 400: {message}" in trained.stderr for message in messages)


def test_a_model_s_refusal_is_shown(in_turn):
    trained = in_turn(
        [
            Reply({"choices": [{"message": {"content": None, "refusal": f"Not for {KEY}."}}]}),
            completion([{"type": "refusal", "refusal": "Nor this."}]),
            completion("", "content_filter: PROHIBITED_CONTENT"),
            completion("I would rather not."),
        ]
    )
    assert "the model refused: Not for ***." in trained.stderr
    assert "the model refused: Nor this." in trained.stderr
    assert "withheld the reply: content_filter: PROHIBITED_CONTENT" in trained.stderr
    assert "replied: I would rather not." in trained.stderr


@pytest.mark.parametrize(
    ("useless", "cause", "n_ranks"),
    [
        (completion("", "length"), "cut off", 1),
        (Reply("<html>Log in"), "Log in", 2),
        (Reply("Too large", 413), "status 413", 1),
        (completion(lesson("", task_skill=None, step_skill=None)), "held no skill", 1),
    ],
)
def test_useless_replies_stop_the_run(api_run, server, useless, cause, n_ranks):
    server.answer = lambda request: numbered(request) if request.number == 3 else useless
    trained = api_run({"run.steps": 20, "rollout.tasks": 2, "gpus": n_ranks}).train(status=1)
    assert re.search(f"no skill for the last 10 groups, in 5 steps: .*{cause}", trained.stderr)
    assert len(server.requests) == 4 + 10
    assert trained.saved_steps()[-1] == 6


def test_one_rank_s_bad_luck_does_not_stop_the_job(api_run, server):
    """One request is served in each of three steps, so at least one of four ranks never is."""
    server.answer = lambda r: numbered(r) if r.number % 4 == 0 else Reply("busy", 503)
    trained = api_run({"run.steps": 3, "rollout.tasks": 4, "gpus": 4}).train()
    assert [line["api/unserved"] for line in trained.metrics()] == [3] * 3


@pytest.fixture
def proxy(monkeypatch):
    proxy = ChatServer()
    proxy.answer = numbered
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    yield proxy
    proxy.close()


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize(("host", "key_env"), [("127.0.0.1", "OPENAI_API_KEY"), ("localhost", "")])
def test_a_local_server_is_asked_directly(api_run, server, proxy, variable, host, key_env):
    trained = api_run({"api.url": server.url.replace("127.0.0.1", host), "api.key_env": key_env})
    trained.train(env={**os.environ, variable: proxy.url.removesuffix("/v1")})
    assert (len(server.requests), len(proxy.requests)) == (1, 0)


def test_a_proxy_carries_plain_http_only_without_a_key(api_run, server, proxy, monkeypatch):
    """This form of the server's address is loopback to the kernel, but not to the program."""
    monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    settings = {"api.url": server.url.replace("127.0.0.1", "[::ffff:127.0.0.1]")}
    api_run({**settings, "api.key_env": ""}).train()
    assert (len(server.requests), len(proxy.requests)) == (0, 1)
    subprocess.run(
        [BUILD / "twinroll", *api_run(settings).command()], check=False
    )  # IPv6 may be off
    assert len(proxy.requests) == 1


def test_a_redirect_is_not_followed(api_run, server, proxy):
    server.answer = lambda _: Reply("", 307, {"Location": proxy.url + "/chat/completions"})
    assert "status 307" in api_run().train(status=1).stderr
    assert not proxy.requests


@pytest.mark.scheduler
def test_requests_are_concurrent_up_to_the_limit(api_run, server):
    together, seen = threading.Barrier(3), []

    def answer(request):
        together.wait(60)
        seen.append(len(server.requests))
        together.wait(60)
        return numbered(request)

    server.answer = answer
    trained = api_run({"rollout.tasks": 6, "api.concurrency": 3}).train()
    assert seen == [3, 3, 3, 6, 6, 6]
    assert len(titles(trained)) == 6


def test_raw_replies_are_kept_with_their_prompts(in_turn, server):
    replies = [completion("Hmm, a/b é. " + lesson("good")), Reply("down\\u0041", 500), None]
    trained = in_turn(replies, {"api.timeout_s": 2})
    good, bad, late = lines = trained.reflections(1)
    calls = [{"prompt": request.prompt} for request in server.requests]
    for call, reply in zip(calls, replies[:2], strict=False):
        call |= {"status": reply.status, "reply": reply.encode().decode()}
    assert [line.pop("calls") for line in lines] == [[call] for call in calls]
    assert good == trained.bank(1)["task_skills"][0]["origin"]
    assert (bad["group"], bad["failure"]) == (1, "status 500: down\\u0041")
    assert "timed out" in late["failure"]


def test_the_replies_of_a_step_that_is_trained_again_are_set_aside(api_run):
    trained = api_run({"run.steps": 2}).train()
    first, second = (trained.folder / f"reflections/step-00000{n}.jsonl" for n in (1, 2))
    kept, replaced = first.read_bytes(), second.read_bytes()
    assert replaced.count(b"\n") == 1 and b"lesson 1" in replaced
    shutil.rmtree(trained.checkpoint(2))
    trained.train({"skills.reflector": "contrast"})
    assert first.read_bytes() == kept and not second.exists()
    assert (trained.folder / "replaced/1/reflections" / second.name).read_bytes() == replaced


def test_a_key_that_the_server_echoes_is_written_nowhere(in_turn, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\r")
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in KEY)
    trained = in_turn(
        [
            Reply({"error": {"message": f"Bad key {KEY}."}}, 401),
            Reply(f"<p>Bearer {KEY[:20]}...</p>", 500),
            Reply("x" * 280 + KEY, 502),
            completion(lesson(f"Use {KEY} here")),
            completion(lesson("Escaped KEY").replace("KEY", escaped)),
            completion(f"I was given {KEY}"),
            Reply(json.dumps({"note": KEY[5:24]}).replace("/", "\\/")),
        ]
    )
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert titles(trained) == ["Use *** here", "Escaped ***"]
    assert "status 401: Bad key ***." in trained.stderr
    kept = [line["calls"][0]["reply"] for line in trained.reflections(1)]
    assert kept[4] == completion(lesson("Escaped ***")).encode().decode()
    assert kept[6] == '{"note": "***"}'
    assert_keeps_secret(trained)


def test_a_short_key_leaves_other_words_whole(in_turn, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    assert titles(in_turn([completion(lesson("Next box, x"))])) == ["Next box, ***"]


@pytest.mark.parametrize("status", [301, 400, 401, 403, 404])
def test_a_refusal_stops_the_run_at_its_first_reflection(api_run, server, status):
    server.answer = lambda _: Reply([{"error": {"message": f"not for {KEY}"}}], status)
    trained = api_run({"run.steps": 3, "api.retries": 3}).train(status=1)
    assert f"cannot use {server.url}/chat/completions: status {status}: not for" in trained.stderr
    assert len(server.requests) == 1
    assert_keeps_secret(trained)


def test_nothing_listening_stops_the_run_and_the_right_address_carries_on(api_run):
    trained = api_run()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        trained.train({"api.url": f"http://127.0.0.1:{unheard.getsockname()[1]}"}, status=1)
    assert re.search("cannot use .*connect", trained.stderr)
    assert titles(trained.train()) == ["lesson 0"]


@pytest.mark.parametrize("weights", ["lora", "all"])
def test_a_server_that_has_worked_gets_three_steps_and_no_whole_step_is_lost(
    api_run, server, weights
):
    server.answer = lambda r: numbered(r) if r.number in (0, 3, 7) else Reply("revoked", 401)
    settings = {"run.steps": 7, "run.save_every": 100, "train.weights": weights}
    trained = api_run(settings).train(status=1)
    assert "in step 7: the api reflector cannot use" in trained.stderr
    assert trained.saved_steps() == [6]
    assert titles(trained.train(), 7) == ["lesson 0", "lesson 3", "lesson 7"]


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_stays_busy_stops_the_run_after_three_steps(api_run, server, status):
    server.answer = lambda r: numbered(r) if r.number in (2, 6) else Reply("no quota", status)
    trained = api_run({"run.steps": 6, "run.save_every": 100}).train(status=1)
    assert re.search(f"in step 6: .*cannot use .*: status {status}: no quota", trained.stderr)
    assert "It served no request in 3 steps" in trained.stderr
    assert titles(trained.train(), 6) == ["lesson 2", "lesson 6"]


@pytest.mark.parametrize(
    ("more", "key", "message"),
    [
        ({"api.url": ""}, KEY, "needs api.url"),
        ({"api.model": ""}, KEY, "needs api.model"),
        ({"api.url": "127.0.0.1/v1"}, KEY, "api.url: not a valid"),
        ({"api.url": "http://me:" + KEY + "@{host}"}, KEY, "may not hold a password"),
        ({"api.url": "http://{host}?key=" + KEY}, KEY, "may not hold a password"),
        ({"api.url": "http://{host}?key=" + KEY, "skills.reflector": "self"}, KEY, "may not hold"),
        ({"api.key_env": KEY}, KEY, "not the key itself"),
        ({"api.key_env": CAPITALS}, KEY, "not the key itself"),
        ({"api.key_env": CAPITALS, "skills.reflector": "contrast"}, KEY, "not the key itself"),
        ({"api.key_env": "NO_SUCH_KEY"}, KEY, "environment variable NO_SUCH_KEY"),
        ({}, " ", "environment variable OPENAI_API_KEY"),
        ({}, KEY + "\nsecond line", "holds a space, a line break"),
    ],
)
def test_bad_settings_are_refused_before_any_work(api_run, server, monkeypatch, more, key, message):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    host = server.url.removeprefix("http://")
    trained = api_run({name: value.format(host=host) for name, value in more.items()})
    assert message in trained.train(status=2).stderr
    assert not trained.folder.exists()
    assert not server.requests
    assert_keeps_secret(trained)
    assert_keeps_secret(trained, CAPITALS)


def test_only_training_a_bank_contacts_the_server(api_run, server, monkeypatch):
    trained = api_run().train()
    run(*trained.command({"run.steps": 2}), "--dry-run")
    monkeypatch.delenv("OPENAI_API_KEY")
    run("eval", trained.folder, *arguments({"eval.tasks": 1}))
    bank = trained.folder / "skills/step-000001.json"
    frozen = api_run({"skills.init": bank, "skills.frozen": True}).train()
    assert titles(frozen) == ["lesson 0"]
    assert len(server.requests) == 1


def by_prompt(request):
    if "walk flat" in request.prompt:
        return completion("")
    return completion(lesson(f"lesson {zlib.crc32(request.prompt.encode())}"))


@pytest.mark.scheduler
def test_two_ranks_learn_and_count_as_one_does_though_one_waits_long(api_run, server):
    settings = {**scripted_tasks("a", "b", "c", "flat"), "rollout.tasks": 4}
    server.answer = by_prompt
    alone = api_run(settings).train()

    def answer(request):
        time.sleep(5 * ("walk a" in request.prompt))
        return by_prompt(request)

    server.answer = answer
    shared = api_run({**settings, "gpus": 2, "cluster.timeout_s": 3}).train()
    assert shared.bank(1) == alone.bank(1)
    assert shared.reflections(1) == alone.reflections(1)
    assert len(titles(shared)) == 3
    metrics = shared.metrics()[0]
    assert [metrics[f"api/{n}"] for n in ("requests", "failures", "prompt_tokens")] == [4, 1, 400]


def test_a_refusal_on_another_rank_stops_both(api_run, server):
    server.answer = lambda request: numbered(request) if request.number else Reply("no", 401)
    trained = api_run({"rollout.tasks": 2, "gpus": 2}).train(status=1)
    assert "status 401: no" in trained.stderr


@pytest.mark.scheduler
def test_a_signal_does_not_wait_for_the_server(api_run, server):
    server.answer = lambda request: None if request.number == 1 else numbered(request)
    trained = api_run({"run.steps": 2, "run.save_every": 100, "api.timeout_s": 3600})
    with trained.started() as process:
        wait_until(lambda: len(server.requests) == 2, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(300) == 75
    assert trained.saved_steps() == [1]
    assert titles(trained.train(), 2) == ["lesson 0", "lesson 2"]


WORDY = """
class Wordy:
    def reset(self):
        return "Count.", {"actions": ["on"]}

    def step(self, action):
        return "1234567890" * 10, 0, False, {"actions": ["on"], "success": False}
"""


@full_only
def test_llama_cpp(api_run, tmp_path, monkeypatch):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed: conda-forge's llama.cpp has it")
    pytest.importorskip("gguf")
    monkeypatch.syspath_prepend(ROOT / "benchmarks/comparison")
    from llama_server import serving, write_gguf

    folder = cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = write_gguf(folder, tmp_path / "model.gguf", "f16")
    options = f"--metrics --threads 1 --ctx-size 4096 --parallel 2 --seed 1 --api-key {KEY}"
    with serving(model, tmp_path / "server.log", *options.split()) as url:
        settings = {"api.url": url + "/v1", "api.schema": True, "api.max_tokens": 300}
        settings |= {"env.name": "chores", "env.command": [], "env.max_turns": 2}
        trained = api_run({**settings, "rollout.tasks": 4, "api.timeout_s": 600}).train()
        metrics = trained.metrics()[0]
        assert len(titles(trained)) == metrics["skills/reflected"] - metrics["api/failures"] > 0
        request = urllib.request.Request(url + "/metrics", None, {"Authorization": f"Bearer {KEY}"})
        with urllib.request.urlopen(request) as reply:
            counted = re.search(rb"(?m)^\S*tokens_predicted_total (\d+)", reply.read())
        assert metrics["api/completion_tokens"] == int(counted[1])
        assert_keeps_secret(trained)

        cut = api_run({**settings, "api.max_tokens": 5}).train()
        assert "the reply was cut off" in cut.stderr
        assert cut.metrics()[0]["api/completion_tokens"] == 5

        assert "wrote a skill" in run("doctor", *api_run(settings).command()[1:]).stdout
        (tmp_path / "wordy.py").write_text(WORDY)
        wordy = {"env.name": "python", "env.class": f"{tmp_path}/wordy.py:Wordy"}
        long = api_run({**settings, **wordy, "env.max_turns": 30}).train()
        assert "exceeds the available context size" in long.stderr
        assert [long.metrics()[0][f"api/{n}"] for n in ("failures", "unserved")] == [1, 0]

        assert "status 404" in api_run({"api.url": url + "/v2"}).train(status=1).stderr
        monkeypatch.setenv("OPENAI_API_KEY", "another")
        assert "status 401" in api_run(settings).train(status=1).stderr
