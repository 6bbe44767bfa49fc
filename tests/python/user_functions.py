"""Agents and reward functions as users write them. Run as a program, it is an agent too."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]


def post(**body):
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
    )
    with urllib.request.urlopen(request) as response:
        return [choice["message"] for choice in json.load(response)["choices"]]


def converse(task):
    """It looks as often as the model asks to, and then marks the answer."""
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": task["question"]},
    ]
    while (reply := post(messages=messages, tools=TOOLS, temperature=0, model="gpt")[0]).get(
        "tool_calls"
    ):
        messages += [reply, {"role": "tool", "content": f"It is {task['answer']}."}]
    is_right = reply["content"] == task["answer"]
    return {"reward": float(is_right), "success": is_right, "looks": len(messages) // 2 - 1}


def faulty(task, fault):
    result = converse(task)
    if not result["success"] and not result["looks"]:
        print("last words", file=sys.stderr, flush=True)
        {"hangs": lambda: time.sleep(600), "dies": lambda: os._exit(3), "raises": lambda: 1 / 0}[
            fault
        ]()
    return result


def several(task):
    def ask(question):
        return post(messages=[{"role": "user", "content": question}], n=2)

    with ThreadPoolExecutor() as pool:
        return sum(map(len, pool.map(ask, ["One?", "Two?"])))


def record_key(task, folder):
    with open(f"{folder}/{os.environ['OPENAI_API_KEY']}", "x") as file:
        file.write(os.environ["OPENAI_BASE_URL"])
    return converse(task)


async def leaves_work(task):
    """Both would call the model during a later episode."""

    def call_later():
        time.sleep(0.05)
        post(messages=[{"role": "user", "content": "Left over."}])

    async def call_soon():
        await asyncio.sleep(0.01)
        call_later()

    await asyncio.sleep(0.1)
    result = {**converse(task), "score": float("nan")}
    if task["id"] % 2:
        threading.Thread(target=call_later).start()
    else:
        leaves_work.task = asyncio.create_task(call_soon())
    return result


def gives_up(task):
    body = json.dumps({"messages": [{"role": "user", "content": "Never mind."}]})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
    key = f"Authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\n\r\n"
    with socket.create_connection(
        ("127.0.0.1", urlsplit(os.environ["OPENAI_BASE_URL"]).port)
    ) as link:
        link.sendall((head + key + body).encode(), socket.MSG_MORE)  # held until the close
    return converse(task)


def stops_the_engine(task):
    engine = int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(engine, signal.SIGSTOP)
    time.sleep(3)
    os.kill(engine, signal.SIGCONT)
    return converse(task)


def silent(task):
    return 1


def is_right(completions, answer, **_):
    texts = [c if isinstance(c, str) else c[0]["content"] for c in completions]
    return [float(text == right) for text, right in zip(texts, answer, strict=True)]


async def bonus(prompts, completions, completion_ids, extra, **_):
    await asyncio.sleep(0)
    assert type(prompts[0]) is type(completions[0]) and completion_ids[0]
    return extra


def hangs_on_red(completions, answer):
    if completions[0][0]["content"] == "RED":
        time.sleep(600)
    return is_right(completions, answer)


def meets_others(completions, folder, n):
    """Returns only once that many calls are under way."""
    open(f"{folder}/{os.getpid()}", "w").close()
    while len(os.listdir(folder)) < n:
        time.sleep(0.01)
    return [1.0]


def dawdles(**_):
    time.sleep(0.5)
    return [1.0]


def scalar(**_):
    return 1.0


if __name__ == "__main__":
    row = json.loads(input())
    print("thinking...")
    print(json.dumps(faulty(row, sys.argv[1]) if sys.argv[1:] else converse(row)))
