"""A worker that holds only so many episodes, and says so only by answering a reset with `busy`."""

import json
import sys

room, held = int(sys.argv[1]), set()
for line in sys.stdin:
    request = json.loads(line)
    reply = {"id": request.get("id")}
    turn = {"observation": "Choose.", "actions": ["a", "b"]}
    if request["op"] == "hello":
        reply.update(protocol=1, instructions="Play.")
    elif request["op"] == "tasks":
        reply.update(tasks=[f"{request['split']} {n}" for n in range(7)])
    elif request["op"] == "reset" and len(held) == room:
        reply.update(error="it is full", busy=True)
    elif request["op"] == "reset":
        held.add(request["episode"])
        reply.update(task="Say a.", **turn)
    elif request["op"] == "step":
        reply.update(reward=0.1 * (request["action"] == "a"), done=False, **turn)
    elif request["op"] == "release":
        held.discard(request["episode"])
    print(json.dumps(reply), flush=True)
