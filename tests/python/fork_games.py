"""Classes for env.name=python whose state graphs and forks can be worked out."""

import collections
import os
import random


class Ring:
    """Four rooms in a ring, and a coin that pays once. `leave` wins in room 2, and else loses. With
    `named`, the observation also counts the turns, and the game names its true state."""

    def __init__(self, named=False):
        self.named = named

    def reset(self, seed):
        self.room = self.n_turns = self.paid = 0
        return self.look()

    def look(self):
        info = {"actions": ["left", "right", "take", "leave"], "task": "Get out."}
        if not self.named:
            return f"Room {self.room}.", info
        info["state_id"] = f"SECRET {self.room} {self.paid}"
        return f"Room {self.room}. Turn {self.n_turns}.", info

    def step(self, action):
        self.n_turns += 1
        if action == "leave":
            return "Outside.", 3 * (self.room == 2), True, {"success": self.room == 2}
        self.room = (self.room + {"left": -1, "right": 1}.get(action, 0)) % 4
        reward = action == "take" and not self.paid
        self.paid |= reward
        observation, info = self.look()
        return observation, int(reward), False, info


class Lock:
    """A code of three letters. A wrong one ends the episode, or if `patient` only spoils it.
    `noisy` observations never repeat."""

    LETTERS = "abcdef"

    def __init__(self, dense=False, listed=True, noisy=False, patient=False, letters=6):
        self.dense, self.listed, self.noisy, self.patient = dense, listed, noisy, patient
        self.letters = self.LETTERS[:letters]

    def reset(self, seed):
        self.code = "".join(self.letters[(seed + 2 * i) % len(self.letters)] for i in range(3))
        self.typed = ""
        return "Typed nothing.", self.info(task=f"Open lock {seed}.")

    def info(self, **more):
        return {"actions": list(self.letters) if self.listed else [], **more}

    def step(self, action):
        self.typed += action[:1] or "?"
        is_right = self.code.startswith(self.typed)
        won = self.typed == self.code
        done = len(self.typed) == len(self.code) or not (is_right or self.patient)
        noise = f" {os.urandom(4).hex()}" if self.noisy else ""
        reward = int(is_right if self.dense else won)
        return f"Typed {self.typed}.{noise}", reward, done, self.info(success=won)


class Quiz:
    """One question a task, whose answer tells nothing of another's."""

    instructions = "Say the word."

    def reset(self, seed):
        self.answer = f"say word{seed % 1000}"
        actions = [f"say word{seed % 1000 // 10 * 10 + n}" for n in range(10)]
        return "Well?", {"task": f"What is word number {seed}?", "actions": actions}

    def step(self, action):
        return "Marked.", int(action == self.answer), True


class Kitchen:
    """Bring a thing: take it, and then treat it as the task's adjective says."""

    VERBS = (("hot", "heat"), ("cold", "cool"))

    def reset(self, seed):
        (quality, self.verb), self.thing = self.VERBS[seed % 2], f"thing{seed}"
        self.is_held = False
        task = f"Serve {quality} {self.thing}."
        return "A kitchen.", {"task": task, "actions": [f"take {self.thing}"]}

    def step(self, action):
        if not self.is_held:
            self.is_held = True
            verbs = ["heat", "cool", "wash", "drop", "cut", "peel", "salt"]
            return "Taken.", 0, False, {"actions": [f"{verb} {self.thing}" for verb in verbs]}
        return "Served.", int(action.startswith(self.verb)), True


class Door:
    """The door opens only with the key, and nothing shows that it has been taken."""

    def reset(self, seed):
        self.has_key = False
        return self.step("look")[::3]

    def step(self, action):
        if action == "open":
            return "The end.", int(self.has_key), True, {"success": self.has_key}
        self.has_key |= action == "take"
        return "A hall.", 0, False, {"actions": ["take", "open", "look"], "task": "Get out."}


class Casino:
    """Keeping the money pays 0.5, and each bet 1 with a chance of one in five."""

    def reset(self, seed):
        self.actions = ["keep", *"abcdefg"]
        return "Choose.", {"actions": self.actions}

    def step(self, action):
        pays = [0.5, *(float(random.random() < 0.2) for _ in range(7))]
        return "Done.", pays[self.actions.index(action)], True


class Choice:
    """A question that lists its answers."""

    def reset(self, seed):
        self.actions = [f"answer city{seed}x{n}" for n in range(6)]
        self.answer = self.actions[seed % 6]
        task = f"Which is it: {' or '.join(action[7:] for action in self.actions)}?"
        return "Well?", {"task": task, "actions": self.actions}

    def step(self, action):
        return "Marked.", int(action == self.answer), True


class Lookup:
    """Each search names the answer, and none ends the episode."""

    def reset(self, seed):
        actions = [f"search name{seed} {n} 1" for n in range(7)] + [f"answer name{seed} 1"]
        self.info = {"task": f"Who is number {seed}?", "actions": actions}
        return "Well?", self.info

    def step(self, action):
        won = action.startswith("answer")
        return "Noted.", int(won), won, {"success": won}


class Outage(Lock):
    """Its service goes down once a group's four rollouts have begun."""

    n_resets = collections.Counter()  # noqa: RUF012 - shared by all episodes

    def reset(self, seed):
        self.n_resets[seed] += 1
        self.is_down = self.n_resets[seed] > 4
        return super().reset(seed)

    def step(self, action):
        if self.is_down:
            raise ConnectionError("the service is down")
        return super().step(action)


class Scores:
    """An action pays its own number. With `fragile`, all but the highest raise an error."""

    def __init__(self, fragile=False):
        self.fragile = fragile

    def reset(self, seed):
        return "Pick.", {"actions": list("0123456789")}

    def step(self, action):
        if self.fragile and action != "9":
            raise ValueError("it broke")
        return "Marked.", int(action), True


class Cupboards:
    """A prize lies in one of many cupboards, and each move has a cost. The state is named."""

    def __init__(self, n=12, cost=0):
        self.n, self.cost = n, cost

    def reset(self, seed):
        self.prize = seed % self.n
        return "In the hall.", self.info("hall")

    def info(self, place):
        actions = [f"go {chr(97 + n)}" for n in range(self.n)]
        return {"actions": actions, "state_id": place, "task": "Find the prize."}

    def step(self, action):
        won = ord(action[-1]) - 97 == self.prize
        return f"At {action[-1]}.", won - self.cost, won, {**self.info(action), "success": won}
