"""What must hold however twinroll was installed.

A subclass gives the fixture `place`: the program, and the folder that holds configs/ and tools/.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest
from program import run
from search_data import QUESTION, Quiz, save
from worker_client import installed_python

AWKWARD = "Zoë's tools"


class Route:
    @pytest.fixture
    def user(self, place, tmp_path):
        """Options that run the program by name, through a link on PATH, from an empty folder."""
        for name in ("bin", "work"):
            (tmp_path / name).mkdir()
        (tmp_path / "bin/twinroll").symlink_to(place[0])
        path = [tmp_path / "bin", os.path.dirname(sys.executable), os.environ["PATH"]]
        variables = {"PATH": ":".join(map(str, path)), "HF_HUB_CACHE": str(tmp_path / "hub")}
        variables |= {"HF_HUB_OFFLINE": "1", "TWINROLL_BUILD": ""}
        return {
            "under": ["sh", "-c", 'exec twinroll "$@"'],
            "cwd": tmp_path / "work",
            "env": {**os.environ, **variables},
        }

    @pytest.mark.parametrize("config", ["configs/quickstart.json", "envs/examples/guess.json"])
    def test_it_trains_from_any_folder(self, place, user, brief_run, config):
        here, there = brief_run({"run.steps": 1}), brief_run({"run.steps": 1})
        here.config = there.config = place[1] / config
        assert there.train(**user).results() == here.train().results()
        assert len(there.episodes()) == 4

    @pytest.mark.parametrize("config", ["configs/quickstart.json", "envs/examples/guess.json"])
    def test_the_manual_s_path_of_a_config_leads_to_it(self, place, user, config):
        message = run("train", config, status=2, **user).stderr
        assert message.endswith(f"twinroll's own is {(place[1] / config).resolve()}\n")

    def test_a_missing_model_s_message_has_a_command_that_works(self, user, tiny_model, tmp_path):
        installed_python("hub")
        message = run("embed", "--model", "some/one", status=2, **user).stderr
        (command,) = re.findall("`(.*)`", message)
        cached = tmp_path / "hub/models--some--one"
        snapshot = shutil.copytree(tiny_model("bert"), cached / "snapshots" / ("0" * 40))
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text(snapshot.name)
        printed = subprocess.check_output(["sh", "-c", command], cwd=user["cwd"], env=user["env"])
        assert printed.decode() == f"{snapshot}\n"

    def test_setup_env_finds_the_program(self, place, user, tmp_path):
        quiz = Quiz(tmp_path)
        save(quiz.folder / "quiz/train.jsonl", [{**QUESTION, "id": "other"}])
        (tmp_path / "bin/setup-env").symlink_to(place[1] / "tools/setup-env")
        options = {**user, "under": [], "program": tmp_path / "bin/setup-env"}
        result = run("search", "--data", quiz.folder, f"search.index={quiz.index}", **options)
        assert "Played 2 turns of quiz/dev:q/1" in result.stderr

    def test_doctor_finds_it_whole(self, place, user):
        assert f"configs/ and tools/ in {place[1]}\n" in run("doctor", **user).stdout
