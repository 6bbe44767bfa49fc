"""openenv_server.py FORM SESSIONS: an OpenEnv server on loopback, which prints its URL."""

import socket
import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Guess(Action):
    colour: str


class Paint(Action):
    colour: str
    coats: int


class View(Observation):
    text: str


class Colours(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, **_):
        self.n_wrong = 0
        return View(text=f"Colour of thing {seed}?")

    def step(self, action, **_):
        won = action.colour == "BLUE"
        self.n_wrong += not won
        return View(
            text=f"{self.n_wrong} wrong.", reward=float(won), done=won, metadata={"success": won}
        )

    @property
    def state(self):
        return State()


form = {"text": Guess, "object": Paint}[sys.argv[1]]
app = create_fastapi_app(Colours, form, View, max_concurrent_envs=int(sys.argv[2]))
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
