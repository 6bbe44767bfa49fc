"""WebShop's text mode, on the official code. One site serves all of a worker's episodes."""

from __future__ import annotations

import re
from pathlib import Path

from twinroll_settings import choose_options, numbered_splits, task_number
from twinroll_worker import Environment, Episode, InputError, Settings, Start, Turn, serve
from webshop_site import Site

SUCCESS_REWARD = 10.0
FULL_SCORE = 100.0


class Visit(Episode):
    """One shopper's session, which ends with a purchase."""

    def __init__(self, site: Site, goal: int, options: dict[str, str]) -> None:
        self._site, self._options = site, options
        self._shopper = site.enter(goal)
        self.task: str = site.goals[goal]["instruction_text"].strip()

    def view(self, page: str) -> Turn:
        """The page less the task, and its buttons. A search is free text, so it is not listed."""
        offered = self._shopper.get_available_actions()
        actions = [f"click[{name}]" for name in offered["clickables"] if name != "search"]
        if offered["has_search_bar"] and self._options["suggest_search"] == "true":
            wish = self.task.partition(", and price lower than")[0]
            actions.append(f"search[{re.sub(r'[][]', ' ', wish).lower()}]")
        page = page.replace(f"Instruction: [SEP] {self.task} [SEP] ", "", 1)
        return Turn(page, actions, score=0)

    def step(self, action: str) -> Turn:
        """An action that the page does not take leaves it as it is."""
        # A first word such as <r> would be an order to the site, to list products at random.
        page, match, done, _ = self._shopper.step(re.sub(r"^search\[<", "search[ <", action))
        if not done:
            return self.view(page)
        won = match == 1
        reward = SUCCESS_REWARD * (match if self._options["reward"] == "score" else won)
        return Turn(page, (), reward, True, won, FULL_SCORE * match)

    def start(self) -> Turn:
        """The search page."""
        return self.view(self._shopper.observation)

    def close(self) -> None:
        """Ends the session."""
        self._site.leave(self._shopper)


class WebShop(Environment):
    """A task's id is the number of its goal, in the official order."""

    instructions = (
        "You buy one product for a customer in an online shop, whose pages are shown as text. On "
        "the search page, write search[your keywords]. On any other, write click[a button or a "
        "product code]. Open a product that fits the wish and the price, click each option that "
        "is asked for, and then click[buy now]."
    )

    def __init__(self, settings: Settings) -> None:
        self._options = options = choose_options(
            settings,
            products=("1000", "all"),
            goals=("synthetic", "human"),
            reward=("success", "score"),
            suggest_search=("false", "true"),
        )
        if not settings.webshop_code:
            raise InputError(
                "env.name=webshop needs webshop.code, your checkout of "
                "github.com/princeton-nlp/WebShop"
            )
        self._site = Site(
            Path(settings.webshop_code),
            Path(settings.data),
            Path(settings.cache, "webshop-indexes"),
            suffix="_1000" if options["products"] == "1000" else "",
            human=options["goals"] == "human",
        )
        self._splits = numbered_splits(settings, "500:", "0:500", len(self._site.goals))

    def tasks(self, split: str) -> list[str]:
        """By default the first 500 goals validate, and the rest train."""
        if not self._splits[split]:
            raise InputError(f"the split holds none of the {len(self._site.goals)} goals")
        return [str(goal) for goal in self._splits[split]]

    def reset(self, task_id: str, seed: int) -> Start:
        """A goal is the same for every seed. Its kind is its product's category."""
        goal = task_number(task_id, len(self._site.goals))
        visit = Visit(self._site, goal, self._options)
        return Start(visit, visit.task, visit.start(), self._site.goals[goal]["category"])


if __name__ == "__main__":
    serve(WebShop)
