"""An agent with a tool, on the openai package alone. It knows nothing of twinroll.

twinroll train examples/stock/config.json
"""

import json
from typing import Any

from openai import OpenAI

client = OpenAI()
ITEM = {"type": "object", "properties": {"item": {"type": "string"}}}
TOOL: Any = {"type": "function", "function": {"name": "count", "parameters": ITEM}}
PENS = {"name": "count", "arguments": '{"item": "pens"}'}
EXAMPLE = [
    {"role": "user", "content": "How many pens are in stock?"},
    {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": PENS}]},
    {"role": "tool", "tool_call_id": "1", "content": "7"},
    {"role": "assistant", "content": "7"},
]


def ask(messages: Any, tool_choice: Any) -> Any:
    options: Any = {"model": "any", "tools": [TOOL], "tool_choice": tool_choice}
    return client.chat.completions.create(messages=messages, **options).choices[0].message


def solve(task: dict[str, Any]) -> dict[str, float]:
    """Half of the reward is for counting the right item, and half for passing the number on."""
    item, count = task["item"], str(task["count"])
    messages = [*EXAMPLE, {"role": "user", "content": task["question"]}]
    message = ask(messages, {"type": "function", "function": {"name": "count"}})
    calls = message.tool_calls or []
    if [json.loads(call.function.arguments) for call in calls] != [{"item": item}]:
        return {"reward": 0, "success": False}
    messages += [message, {"role": "tool", "tool_call_id": calls[0].id, "content": count}]
    success = ask(messages, "auto").content == count
    return {"reward": (1 + success) / 2, "success": success}
