"""An OpenEnv server, played through its own client. A task is a seed, and an episode a session."""

from __future__ import annotations

import contextlib
import json
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

from twinroll_class_loader import import_source, read_options
from twinroll_settings import numbered_splits, task_number
from twinroll_worker import (
    BusyError,
    Environment,
    Episode,
    InputError,
    Settings,
    Start,
    Turn,
    serve,
)

N_SEEDS = 1_000_000
MAX_SESSIONS = 128
RETRY_S = 0.005
SCHEMA_TIMEOUT_S = 30
UNSHOWN = ("metadata", "done", "reward", "success", "legal_actions")


def word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class ActionForm:
    """An action with one field to fill is that field's text. Any other is a JSON object."""

    def __init__(self, schema: dict[str, Any]) -> None:
        fields = {
            name: form for name, form in schema.get("properties", {}).items() if name != "metadata"
        }
        needed = schema.get("required") or list(fields)
        self.field = needed[0] if len(needed) == 1 else None
        form = fields.get(self.field, {})
        if "$ref" in form:
            form = schema["$defs"][form["$ref"].rpartition("/")[2]]
        self.is_text = form.get("type") == "string"
        self.choices = form.get("enum", [])
        self.instructions = (
            form.get("description", "")
            if self.field
            else f"An action is JSON of this schema: {word({**schema, 'properties': fields})}"
        )

    def read(self, text: str) -> dict[str, Any]:
        value: Any = text if self.is_text else json.loads(text)
        if not self.field and not isinstance(value, dict):
            raise ValueError("not an object")
        return {self.field: value} if self.field else dict(value)


def is_full(error: Exception) -> bool:
    return "CAPACITY_REACHED" in str(error)


class Session(Episode):
    def __init__(self, client: Any, form: ActionForm) -> None:
        self._client, self._form, self._actions = (
            client,
            form,
            [word(choice) for choice in form.choices],
        )

    def describe(self, result: Any) -> Turn:
        """A lone text stands as it is, and several fields on a line each."""
        seen = result.observation
        shown = {
            name: value for name, value in seen.items() if name not in UNSHOWN and value is not None
        }
        lines = [f"{name}: {word(value)}" for name, value in shown.items()]
        if self._form.field and "legal_actions" in seen:
            self._actions = [word(action) for action in seen["legal_actions"] or ()]
        metadata = result.metadata or seen.get("metadata") or {}
        return Turn(
            word(*shown.values()) if len(shown) == 1 else "\n".join(lines),
            self._actions,
            result.reward or 0,
            result.done,
            metadata.get("success") if result.done else None,
            info={name: value for name, value in metadata.items() if name != "success"},
        )

    def step(self, action: str) -> Turn:
        """An action that does not fit the schema is an invalid turn, and the episode goes on."""
        try:
            return self.describe(self._client.step(self._form.read(action)))
        except (ValueError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "VALIDATION_ERROR" not in str(error):
                raise
        except Exception as error:
            if "ConnectionClosed" in type(error).__name__:
                raise ConnectionError(f"the server closed the session: {error}") from error
            raise
        return Turn("That is not an action.", self._actions, valid=False)

    def close(self) -> None:
        self._client.close()


class Server(Environment):
    has_capacity = True

    def __init__(self, settings: Settings) -> None:
        self._url, self._options = settings.url.rstrip("/"), read_options(settings.options)
        self._seeds = numbered_splits(settings, "1000:101000", "0:1000", N_SEEDS)
        self._client_class = import_source("openenv.core.generic_client").GenericEnvClient
        self._timeout_s = settings.timeout_s
        try:
            with urllib.request.urlopen(
                f"{self._url}/schema", timeout=SCHEMA_TIMEOUT_S
            ) as response:
                self._form = ActionForm(json.load(response)["action"])
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"env.url: {self._url}/schema gives no OpenEnv schema: {error}"
            ) from error
        self.instructions = self._form.instructions

    @contextlib.contextmanager
    def _connect(self) -> Iterator[Any]:
        """The session is closed only if the block fails."""
        client = self._client_class(base_url=self._url, message_timeout_s=self._timeout_s).sync()
        try:
            yield client.connect()
        except BaseException:
            client.close()
            raise

    def capacity(self) -> int:
        """The server does not publish its limit, so sessions are opened until it refuses one."""
        clients: list[Any] = []
        try:
            while len(clients) < MAX_SESSIONS:
                with self._connect() as client:
                    client.state()
                clients.append(client)
        except RuntimeError as error:
            if not is_full(error):
                raise
        finally:
            for client in clients:
                client.close()
        return max(len(clients), 1)

    def tasks(self, split: str) -> list[str]:
        return [str(seed) for seed in self._seeds[split]]

    def reset(self, task_id: str, seed: int) -> Start:
        """Another rank may hold the sessions, and one that has just been closed may still count."""
        seed = task_number(task_id, N_SEEDS)
        try:
            with self._connect() as client:
                session = Session(client, self._form)
                turn = session.describe(client.reset(seed=seed, **self._options))
        except RuntimeError as error:
            if not is_full(error):
                raise
            time.sleep(RETRY_S)
            raise BusyError(f"{self._url} has no free session") from error
        return Start(session, turn.observation, turn)


if __name__ == "__main__":
    serve(Server)
