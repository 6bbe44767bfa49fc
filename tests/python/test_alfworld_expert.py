"""ALFWorld's expert: it wins training games as a player would, and never helps with the others."""

import re
import statistics

import pytest
from alfworld_native import CONFIG, copy_game, game_path, probe, task_ids
from alfworld_traces import old_release
from program import run

KINDS = {"pick_and": "pick", "look_at": "look", "pick_two": "pick2"}
KINDS |= {f"pick_{kind}": kind for kind in ("clean", "heat", "cool")}


@pytest.fixture(scope="module")
def ids(alfworld_data):
    found = task_ids(alfworld_data, "*train")
    assert len(found) == 254
    return found


@pytest.fixture(scope="module")
def episodes(alfworld_data, ids):
    return probe(alfworld_data, [{"task": task_id} for task_id in ids])


def actions(episode):
    return [turn["action"] for turn in episode["turns"] if "action" in turn]


def test_wins_every_training_game_with_no_wasted_command(ids, episodes):
    assert [i for i, episode in zip(ids, episodes, strict=True) if not episode["won"]] == []
    assert max(len(actions(episode)) for episode in episodes) <= 50
    assert statistics.mean(len(actions(episode)) for episode in episodes) < 10
    assert "Nothing happens." not in str(episodes)


def test_episodes_have_the_kind_of_their_task(ids, episodes):
    for task_id, episode in zip(ids, episodes, strict=True):
        assert episode["kind"] == KINDS["_".join(task_id.split("/")[1].split("_")[:2])]


def test_takes_and_uses_only_what_it_has_seen(episodes):
    for episode in episodes:
        seen = ""
        for turn in episode["turns"][:-1]:
            seen += turn["observation"]
            thing = re.match(r"(?:take|use) (\w+ \d+)", turn["action"])
            assert not thing or re.search(rf"\ba {thing[1]}\b", seen)


def test_what_is_hidden_does_not_steer_it(alfworld_data, ids, tmp_path):
    """With everything moved to other places, it acts alike until it sees a difference."""

    def rotate(game):
        fact = re.compile(r"(\(inReceptacle \w+ )(\w+)")
        places = sorted({place for _, place in fact.findall(game["pddl_problem"])})
        moved = dict(zip(places, places[1:] + places[:1], strict=True))
        return game | {"pddl_problem": fact.sub(lambda m: m[1] + moved[m[2]], game["pddl_problem"])}

    for task_id in ids[::3]:
        copy_game(alfworld_data, task_id, tmp_path, rotate)
    requests = [{"task": task_id} for task_id in ids[::3]]
    runs = [probe(data, requests, "env.max_turns=500") for data in (alfworld_data, tmp_path)]
    for first, second in zip(*runs, strict=True):
        assert first["turns"] != second["turns"]
        for ours, theirs in zip(first["turns"], second["turns"], strict=False):
            if ours["observation"] != theirs["observation"]:
                break
            assert ours.get("action") == theirs.get("action")


def holds_what_fits_nowhere(game, episode):
    verb, noun, *_ = [a for a in actions(episode) if a.startswith(("take", "move"))][-1].split()
    text = game.read_text().lower()
    takers = re.findall(rf"\(cancontain (\w+) {noun}type\)", text)
    return verb == "take" and not set(takers) & set(re.findall(r"receptacletype \w+ (\w+)", text))


@pytest.mark.parametrize("n_random", [7, 30, 200])
def test_wins_after_random_play_unless_that_is_impossible(alfworld_data, ids, n_random):
    requests = [{"task": i, "wander": n_random, "seed": seed} for seed, i in enumerate(ids)]
    played = probe(alfworld_data, requests, f"env.max_turns={n_random + 20}")
    for task_id, episode in zip(ids, played, strict=True):
        if not episode["won"]:
            assert holds_what_fits_nowhere(game_path(alfworld_data, task_id), episode), task_id


def test_looks_at_what_is_hidden_when_turns_run_short(alfworld_data, ids, episodes):
    assert max(len(actions(episode)) for episode in episodes) > 14
    played = probe(alfworld_data, [{"task": task_id} for task_id in ids], "env.max_turns=14")
    assert all(episode["won"] for episode in played)


def test_wins_in_the_old_wording(alfworld_data, ids, tmp_path):
    for task_id in ids[::9]:
        copy_game(alfworld_data, task_id, tmp_path, old_release)
    played = probe(tmp_path, [{"task": task_id} for task_id in ids[::9]])
    assert all(episode["won"] for episode in played)
    assert " in/on " in actions(played[-1])[-1]


def test_has_no_advice_in_games_for_evaluation(alfworld_data):
    held_out = task_ids(alfworld_data, "valid_*seen")
    assert len(held_out) == 274
    for episode in probe(alfworld_data, [{"task": task_id} for task_id in held_out]):
        assert len(episode["turns"]) == 1
        assert actions(episode) == []


@pytest.fixture
def linked(alfworld_data, tmp_path):
    """Gives a root with several ways to one game of valid_seen, and that game's folder in each."""
    task_id = task_ids(alfworld_data, "valid_seen")[0]
    root, folder = tmp_path / "json_2.1.1", task_id.partition("/")[2]
    copy_game(alfworld_data, task_id, tmp_path)
    (root / "valid_seen").rename(root / "target")
    (root / "valid_seen").symlink_to("target")
    (root / "train").symlink_to("valid_seen")
    (root / "abroad").symlink_to(alfworld_data / "json_2.1.1/valid_seen")
    (root / "files" / folder).mkdir(parents=True)
    for file in game_path(tmp_path, task_id).parent.iterdir():
        (root / "files" / folder / file.name).symlink_to(file)
    return root, folder


def test_no_other_way_to_an_evaluation_game_gets_advice(linked):
    root, folder = linked
    splits = ["./valid_seen", "valid_seen/", "target", "train", "abroad", "files"]
    for episode in probe(
        root.parent, [{"task": f"{s}/{folder}"} for s in splits], "env.train_split=valid_train"
    ):
        assert len(episode["turns"]) == 1
        assert actions(episode) == []


@pytest.mark.parametrize("name", ["alfworld", "alfworld-official"])
def test_no_spelling_of_the_training_split_reaches_them(linked, name):
    args = ["play", CONFIG, f"env.name={name}", f"env.data={linked[0].parent}", "--task=x"]
    for split in ("valid_seen", "valid_unseen", "VALID_Seen", "target", "train", "", "abroad"):
        assert "is for evaluation" in run(*args, f"env.train_split={split}", status=2).stderr
    for split in (".", "..", "./valid_seen", "valid_seen/", "train/../valid_seen"):
        assert "not the name of a folder" in run(*args, f"env.train_split={split}", status=2).stderr


def test_links_to_their_files_are_not_listed_for_training(linked):
    (reply,) = probe(linked[0].parent, [{"split": "train"}], "env.train_split=files")
    assert "is for evaluation" in reply["error"]
