"""Agents and reward functions as users write them. Run as a program, it is an agent too."""

import asyncio
import json
import os
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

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


def scalar(**_):
    return 1.0


if __name__ == "__main__":
    row = json.loads(input())
    print("thinking...")
    print(json.dumps(faulty(row, sys.argv[1]) if sys.argv[1:] else converse(row)))
