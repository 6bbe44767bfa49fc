"""The reward function that twinroll and TRL both call."""


def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
    """It costs nothing, and varies within a group, so that no side can skip a gradient."""
    return [sum(ids) % 9973 / 9973 for ids in completion_ids]
