"""Loads the official WebShop from the user's checkout, without writing to it."""

from __future__ import annotations

import functools
import gzip
import importlib
import json
import os
import random
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any
from unittest.mock import MagicMock

from twinroll_worker import InputError
from webshop_index import SearchEngine

# The official code imports these, but its text mode calls none of them.
UNUSED_MODULES = [
    "cleantext",
    "gym",
    "gym.envs.registration",
    "pyserini.search.lucene",
    "rank_bm25",
    "torch",
    "web_agent_site.envs.web_agent_site_env",  # the mode that drives a real browser
]
PRICE_SEED = 0  # the official code draws prices, and the goals' price limits, with no seed


class Site:
    """The catalogue, the goals in their official order, and the shoppers' sessions."""

    def __init__(self, code: Path, data: Path, cache: Path, suffix: str, human: bool) -> None:
        if not (code / "web_agent_site/envs/web_agent_text_env.py").is_file():
            raise InputError(
                "webshop.code must be your checkout of github.com/princeton-nlp/WebShop, and "
                f"{code} has no web_agent_site/envs/web_agent_text_env.py"
            )
        products = _find_file(data, f"items_shuffle{suffix}.json")
        attributes = _find_file(data, f"items_ins_v2{suffix}.json")
        instructions = _find_file(data, "items_human_ins.json")

        self._text_env, engine = _import_official(code)
        engine.DEFAULT_ATTR_PATH, engine.HUMAN_ATTR_PATH = attributes, instructions
        engine.open = _open_text
        engine.json = SimpleNamespace(load=_load_json, loads=json.loads)
        self._text_env.init_search_engine = lambda num_products: None
        engine.print = print  # in place of rich's, whose first call draws a random number
        random.seed(PRICE_SEED)
        self._server = self._text_env.SimServer("", products, human_goals=human)
        self._server.search_engine = SearchEngine(self._server.all_products, cache)
        self.goals: list[dict[str, Any]] = self._server.goals
        self._n_visits = 0

        # The official code compiles a template for each page, and parses each page three times.
        templates = self._text_env.app.jinja_env
        templates.from_string = functools.cache(templates.from_string)
        self._text_env.BeautifulSoup = functools.lru_cache(8)(self._text_env.BeautifulSoup)

    def enter(self, goal: int) -> Any:
        """An official text environment with a session of its own, on the search page."""
        self._n_visits += 1
        shopper = self._text_env.WebAgentTextEnv(
            "text", server=self._server, session_prefix=f"{self._n_visits}-"
        )
        self.leave(shopper)  # it is made with a session for a random goal
        shopper.reset(goal)
        return shopper

    def leave(self, shopper: Any) -> None:
        """The official server would keep every session for ever."""
        del self._server.user_sessions[shopper.session]


def _import_official(code: Path) -> tuple[Any, Any]:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    importlib.import_module("spacy")  # first, or it would take the stand-in for a real PyTorch
    sys.modules.update(dict.fromkeys(UNUSED_MODULES, MagicMock(Env=object)))
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(code))
    return (
        importlib.import_module("web_agent_site.envs.web_agent_text_env"),
        importlib.import_module("web_agent_site.engine.engine"),
    )


def _find_file(data: Path, name: str) -> str:
    for path in (data / name, data / f"{name}.gz"):
        if path.is_file():
            return str(path)
    raise InputError(
        f"env.data must hold WebShop's {name}, and {data} has none: run `tools/setup-env webshop`"
    )


def _open_text(path: str) -> IO[str]:
    if path.endswith(".gz"):
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return open(path, encoding="utf-8-sig")


def _load_json(file: IO[str]) -> Any:
    try:
        return json.load(file)
    except (ValueError, EOFError, OSError) as error:
        raise InputError(f"cannot read {file.name}: {error}") from error
